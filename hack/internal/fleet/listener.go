package fleet

import (
	"net"
	"sync"
)

// listener counts connections and resets them during an outage. It keeps its
// port throughout, because a closed one could be given to another cluster.
type listener struct {
	net.Listener

	mu   sync.Mutex
	down bool
	open map[*net.TCPConn]struct{}
}

func newListener(socket net.Listener) *listener {
	return &listener{Listener: socket, open: map[*net.TCPConn]struct{}{}}
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if tcp := conn.(*net.TCPConn); l.admit(tcp) {
			return &trackedConn{TCPConn: tcp, listener: l}, nil
		}
	}
}

func (l *listener) admit(conn *net.TCPConn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		reset(conn)
		return false
	}
	l.open[conn] = struct{}{}
	return true
}

func (l *listener) setDown(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = down
	if down {
		for conn := range l.open {
			reset(conn)
		}
		clear(l.open)
	}
}

func (l *listener) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.open)
}

// reset closes conn with a TCP reset. It fails only if conn is closed already.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

type trackedConn struct {
	*net.TCPConn
	listener *listener
}

func (c *trackedConn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.open, c.TCPConn)
	c.listener.mu.Unlock()
	return c.TCPConn.Close()
}
