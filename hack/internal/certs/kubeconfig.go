package certs

import (
	"encoding/base64"
	"fmt"
)

const kubeconfig = `apiVersion: v1
kind: Config
current-context: lab
contexts:
- name: lab
  context: {cluster: lab, user: lab}
clusters:
- name: lab
  cluster:
    server: %q
    certificate-authority-data: %s
users:
- name: lab
  user:
    token: %q
`

// Kubeconfig returns a self-contained kubeconfig for a server that presents s.
func (s Serving) Kubeconfig(server, token string) []byte {
	return fmt.Appendf(nil, kubeconfig, server, base64.StdEncoding.EncodeToString(s.CA), token)
}
