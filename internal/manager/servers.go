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

// disabledAddress turns a server off, as in stock.
const disabledAddress = "0"

type server struct {
	what, flag, address string
	handler             http.Handler
	// tls is nil for plain HTTP.
	tls      *tls.Config
	listener net.Listener
}

// listen binds the servers that are on, so that a taken port ends the start.
func listen(ctx context.Context, servers ...*server) (listening []*server, err error) {
	for _, s := range servers {
		if s.address == disabledAddress || s.address == "" {
			continue
		}
		if s.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", s.address); err != nil {
			return nil, fmt.Errorf("cannot serve %s: %w; set --%s to a free HOST:PORT, where port 0 picks one", s.what, err, s.flag)
		}
		if s.tls != nil {
			s.listener = tls.NewListener(s.listener, s.tls)
		}
		listening = append(listening, s)
	}
	return listening, nil
}

func (s *server) serve(ctx context.Context) error {
	klog.FromContext(ctx).Info("Serving "+s.what, "address", s.listener.Addr().String())
	httpServer := &http.Server{Handler: s.handler, ReadHeaderTimeout: 10 * time.Second, ErrorLog: klog.NewStandardLogger("INFO")}
	context.AfterFunc(ctx, func() { _ = httpServer.Close() })
	if err := httpServer.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving %s: %w", s.what, err)
	}
	return nil
}

func healthHandler(ready *atomic.Bool) http.Handler {
	ok := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", ok)
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if !ready.Load() {
			http.Error(w, "the caches are not filled, or tether is stopping", http.StatusServiceUnavailable)
			return
		}
		ok(w, r)
	})
	return mux
}
