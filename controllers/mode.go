// Package controllers holds what the configurations of its workers have in common.
// Each worker is a package below it.
package controllers

import "github.com/tether/tether/internal/handover"

// Mode is the type of each worker's Config.Mode. It says who manages an object
// that has no cluster.x-k8s.io/paused annotation.
type Mode = handover.Mode

const (
	// ManageHandedOver leaves such objects to stock Cluster API. It is --manage=handed-over.
	ManageHandedOver Mode = handover.OnlyHandedOver
	// ManageAll gives them to tether. It is --manage=all.
	ManageAll Mode = handover.All
)
