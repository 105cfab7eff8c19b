apiVersion: v2
name: tether
description: Cluster API controllers that run beside the stock ones
type: application
version: 0.1.0
# The image's default tag.
appVersion: devel
