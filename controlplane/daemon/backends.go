package daemon

import (
	"context"
	"slices"
	"strings"
	"time"

	"xdplimit/controlplane/discovery"
	"xdplimit/controlplane/policy"
	"xdplimit/controlplane/store"
	"xdplimit/loader"
)

const (
	filePoll = 500 * time.Millisecond
	// Go's resolver does not give a record's lifetime.
	namePoll = 3 * time.Second
)

// backendWatch keeps the pools' files and names up to date.
type backendWatch struct {
	Daemon
	stamp uint64
	state store.State
	// files is the last reading, which a change must repeat before it counts.
	files    discovery.Found
	resolved time.Time
	// complaints is the errors already logged, by the lookup that they came from.
	complaints map[string][]string
}

func (d Daemon) followBackends(ctx context.Context) {
	w := backendWatch{Daemon: d, complaints: map[string][]string{}}
	for ticks := time.Tick(filePoll); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			w.poll(ctx)
		}
	}
}

func (w *backendWatch) poll(ctx context.Context) {
	if stamp := w.Instance.Pins.Stamp(loader.ManifestPin); stamp != w.stamp {
		status, _ := w.Instance.Status()
		w.stamp, w.state = stamp, status.State
		w.state.Policy.Pools = slices.DeleteFunc(w.state.Policy.Pools, func(pool policy.Pool) bool {
			return !slices.ContainsFunc(pool.Backends, func(source policy.Source) bool { return !source.Address.IsValid() })
		})
	}
	pools, stored := w.state.Policy.Pools, w.state.Found
	if len(pools) == 0 {
		return
	}

	files, errs := discovery.ReadFiles(pools)
	w.complain("files", errs)
	steady := files.Equal(w.files)
	if w.files = files; !steady {
		return
	}
	found := stored.Updated(files, pools)
	if !found.Equal(stored) || time.Since(w.resolved) > namePoll {
		found, errs = found.Resolve(ctx, pools)
		w.complain("names", errs)
		found, w.resolved = stored.Updated(found, pools), time.Now()
	}
	if found.Equal(stored) || ctx.Err() != nil {
		return
	}

	result, err := w.Instance.Discover(found)
	if w.complain("change", []error{err}); result.Changed {
		w.Log.Info("backends changed")
	}
}

// complain logs each error once, for as long as it lasts.
func (w *backendWatch) complain(lookup string, errs []error) {
	var messages []string
	for _, err := range errs {
		if err == nil {
			continue
		}
		// Up to the details, since those of a DNS error change from one try to the next.
		message, _, _ := strings.Cut(err.Error(), ":")
		if messages = append(messages, message); !slices.Contains(w.complaints[lookup], message) {
			w.Log.Warn("cannot refresh backends", "error", err)
		}
	}
	w.complaints[lookup] = messages
}
