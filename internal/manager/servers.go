package manager

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
)

// disabledAddress turns a server off, as it does in stock.
const disabledAddress = "0"

// A server is one of the manager's HTTP servers.
type server struct {
	// name and addressFlag appear in messages.
	name        string
	addressFlag string
	address     string
	handler     http.Handler
	// tls is nil for plain HTTP.
	tls *tls.Config

	listener net.Listener
}

// listen binds the ports of the servers that are enabled. It does so before
// anything runs, so that a port in use fails the start.
func (m *manager) listen(ctx context.Context) ([]*server, error) {
	diagnostics, err := newDiagnosticsServer(m.options, m.directAPI, m.registry)
	if err != nil {
		return nil, err
	}
	health := &server{name: "health probes", addressFlag: "health-addr", address: m.options.healthAddress, handler: healthHandler(&m.ready)}

	profiler := &server{name: "profiles", addressFlag: "profiler-address", address: m.options.profilerAddress, handler: profilesHandler()}

	var listening []*server
	for _, s := range []*server{diagnostics, health, profiler} {
		if s.address == disabledAddress || s.address == "" {
			continue
		}
		s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", s.address)
		if err != nil {
			return nil, fmt.Errorf("cannot serve %s: %w; set --%s to a free HOST:PORT, or to port 0 to have one picked", s.name, err, s.addressFlag)
		}
		if s.tls != nil {
			s.listener = tls.NewListener(s.listener, s.tls)
		}
		listening = append(listening, s)
	}
	return listening, nil
}

// serve answers requests until ctx ends.
func (s *server) serve(ctx context.Context) error {
	klog.FromContext(ctx).Info("Serving "+s.name, "address", s.listener.Addr().String())
	httpServer := &http.Server{Handler: s.handler, ReadHeaderTimeout: 10 * time.Second, ErrorLog: klog.NewStandardLogger("INFO")}
	context.AfterFunc(ctx, func() { _ = httpServer.Close() })
	if err := httpServer.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving %s: %w", s.name, err)
	}
	return nil
}

func healthHandler(ready *atomic.Bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready.Load() {
			http.Error(w, "the caches have not synced, or tether is stopping", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
