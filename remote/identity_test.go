package remote

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func answerWithoutUID(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprint(w, `{"metadata":{"name":"kube-system"}}`)
}

func TestAClusterThatTellsNoIdentityIsConnected(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"kube-system has no UID":      answerWithoutUID,
		"kube-system does not exist":  http.NotFound,
		"kube-system may not be read": answerCode(http.StatusForbidden),
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.workload.override(getNamespace, handler)
				connection := f.connect(f.prod)
				connection.Verify(t.Context())
				time.Sleep(3 * idleTimeout)
				if connection.Identity != "" || connection.Retired() {
					t.Errorf("got the identity %q, and retired is %t", connection.Identity, connection.Retired())
				}

				f.workload.override(getService, http.NotFound)
				connection.Verify(t.Context())
				if !connection.Retired() {
					t.Error("Verify kept the connection to a cluster that is starting again")
				}
			})
		})
	}
}

func TestAnIdentityThatBecomesKnownOrUnknownKeepsTheNodeWatch(t *testing.T) {
	for name, notice := range map[string]func(*fixture, *Connection){
		"Verify":  func(f *fixture, connection *Connection) { connection.Verify(f.t.Context()) },
		"a probe": func(*fixture, *Connection) { time.Sleep(idleTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.nodes(f.prod, "pool")
				connection := f.connect(f.prod)
				for _, step := range []struct {
					handler http.HandlerFunc
					want    string
				}{{handler: answerWithoutUID, want: ""}, {handler: echoToken, want: "first"}} {
					f.workload.override(getNamespace, step.handler)
					notice(f, connection)
					synctest.Wait()
					connection = f.connect(f.prod)
					if string(connection.Identity) != step.want {
						t.Errorf("got the identity %q, want %q", connection.Identity, step.want)
					}
				}
				if lists := f.workload.count(listingNodes); lists != 1 {
					t.Errorf("the Nodes were listed %d times, want once", lists)
				}
			})
		})
	}
}
