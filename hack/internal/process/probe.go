package process

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// AwaitOK waits until the process answers a GET of url with 200.
func (p *Process) AwaitOK(ctx context.Context, timeout time.Duration, url string) error {
	return p.Await(ctx, timeout, func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
		if err != nil {
			return err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("GET %s: %s", url, response.Status)
		}
		return nil
	})
}
