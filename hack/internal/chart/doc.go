// Package chart has only tests. They keep the Helm chart in charts/tether equal
// to deploy/, and check what each of its values does.
package chart
