package plane

import (
	"context"
	"fmt"
	"os"
)

const (
	etcdDir     = "etcd"
	snapshotDir = "etcd-snapshot"
)

// SnapshotEtcd copies etcd's data for RestoreEtcd. etcd is down meanwhile, and the
// API server's requests wait for it.
func (p *Plane) SnapshotEtcd(ctx context.Context) error {
	p.etcd.Kill()
	if err := replaceDir(p.path(snapshotDir), p.path(etcdDir)); err != nil {
		return fmt.Errorf("copying etcd's data: %w", err)
	}
	return p.launchEtcd(ctx)
}

// RestoreEtcd takes the plane back to the last snapshot, resourceVersions included. As
// Kubernetes requires, the API server is down meanwhile. Other programs keep running.
func (p *Plane) RestoreEtcd(ctx context.Context) error {
	p.apiServer.Kill()
	p.etcd.Kill()
	if err := replaceDir(p.path(etcdDir), p.path(snapshotDir)); err != nil {
		return fmt.Errorf("restoring etcd's data: %w", err)
	}
	if err := p.launchEtcd(ctx); err != nil {
		return err
	}
	return p.awaitLaunch(ctx)
}

func replaceDir(to, from string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	return os.CopyFS(to, os.DirFS(from))
}
