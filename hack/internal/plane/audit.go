package plane

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  users: ["system:apiserver", "` + string(garbageCollector) + `"]
- level: Metadata
`

// Request is one request that the API server answered.
type Request struct {
	Time      time.Time
	User      User
	UserAgent string
	// Verb is Kubernetes' own: get, list, watch, create, update, patch, delete.
	Verb string
	URI  string
	// Resource is the bare plural. It is empty for discovery and other plain URLs.
	Resource, Subresource string
	Namespace, Name       string
	Code                  int
}

// IsWrite reports whether the request tried to change something. A review or a dry run has a write's verb, but stores nothing.
func (r Request) IsWrite() bool {
	storesNothing := strings.HasSuffix(r.Resource, "reviews") || strings.Contains(r.URI, "dryRun=All")
	return !storesNothing && slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb)
}

func (r Request) String() string {
	return fmt.Sprintf("%s: %s %s: %d", r.User, r.Verb, r.URI, r.Code)
}

// Requests returns the audit log so far, without the API server's and the garbage
// collector's own traffic. The log only grows, so its length is a bookmark; each
// call parses only what is new. The result is shared and must not be modified.
//
// A request is logged as its response ends, and a watch as it starts.
func (p *Plane) Requests() ([]Request, error) { return p.audit.read() }

type auditLog struct {
	path string

	mu       sync.Mutex
	offset   int64
	requests []Request
}

// auditEvent is the part of an audit.k8s.io/v1 Event that Request needs.
type auditEvent struct {
	Stage, Verb, RequestURI, UserAgent string
	RequestReceivedTimestamp           time.Time
	User                               struct{ Username User }
	ObjectRef                          struct{ Resource, Subresource, Namespace, Name string }
	ResponseStatus                     struct{ Code int }
}

func (l *auditLog) read() ([]Request, error) {
	l.mu.Lock()
	defer l.mu.Unlock()

	file, err := os.Open(l.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := file.Seek(l.offset, io.SeekStart); err != nil {
		return nil, err
	}

	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			// A line that is still being written is left for the next call.
			return slices.Clip(l.requests), nil
		}
		if err != nil {
			return nil, err
		}
		var event auditEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("%s at byte %d: %w", l.path, l.offset, err)
		}
		l.offset += int64(len(line))
		if event.Verb == "watch" && event.Stage != "ResponseStarted" {
			continue
		}
		l.requests = append(l.requests, Request{
			Time:        event.RequestReceivedTimestamp,
			User:        event.User.Username,
			UserAgent:   event.UserAgent,
			Verb:        event.Verb,
			URI:         event.RequestURI,
			Resource:    event.ObjectRef.Resource,
			Subresource: event.ObjectRef.Subresource,
			Namespace:   event.ObjectRef.Namespace,
			Name:        event.ObjectRef.Name,
			Code:        event.ResponseStatus.Code,
		})
	}
}
