// Package daemon keeps an instance attached, follows its policy file and serves its metrics.
// Enforcement never depends on it.
package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"xdplimit/controlplane/instance"
	"xdplimit/controlplane/metrics"
	"xdplimit/loader"
)

const (
	configPoll = 250 * time.Millisecond
	// Device events prompt a restore at once. This retries a refusal that no event follows.
	restoreRetry = 30 * time.Second
)

// Daemon is a daemon's settings.
type Daemon struct {
	Instance instance.Instance
	// ConfigPath is the absolute path of a policy file to follow, or empty.
	ConfigPath string
	// Interfaces are attached at the start, besides those that are stored.
	Interfaces []string
	Listen     string
	// Reload applies the policy file whether or not it has changed.
	Reload <-chan os.Signal
	Log    *slog.Logger
}

// Run serves until the context ends, and leaves the instance enforcing.
func (d Daemon) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := loader.CheckPrivileges(); err != nil {
		return err
	}
	lock, err := d.Instance.Store.LockDaemon()
	if err != nil {
		return err
	}
	defer lock.Close()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", d.Listen)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	defer listener.Close()

	// Before the first look at the devices, so that none can come back unseen.
	deviceEvents, err := loader.WatchDevices(ctx)
	if err != nil {
		return err
	}
	config := newConfigFile(d)
	if err := d.start(config); err != nil {
		return err
	}

	server := d.metricsServer(config)
	defer server.Close()
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	d.Log.Info("ready", "metrics", "http://"+listener.Addr().String()+"/metrics", "version", d.Instance.Version)
	debug.FreeOSMemory()

	var poll <-chan time.Time
	if d.ConfigPath != "" {
		poll = time.Tick(configPoll)
	}
	retry := time.Tick(restoreRetry)
	for {
		select {
		case <-ctx.Done():
			d.Log.Info("stopping; enforcement goes on")
			return nil
		case err := <-served:
			return fmt.Errorf("serve metrics: %w", err)
		case <-deviceEvents:
			d.restore()
		case <-retry:
			d.restore()
			config.retry()
		case <-poll:
			config.poll()
		case <-d.Reload:
			config.reload()
		}
	}
}

func (d Daemon) start(config *configFile) error {
	status, _ := d.Instance.Status()
	// A stored interface is restored when its device appears. Any other must exist now.
	fresh := slices.DeleteFunc(slices.Clone(d.Interfaces), func(name string) bool {
		_, err := loader.FindDevice(name)
		return err != nil && slices.ContainsFunc(status.Interfaces, func(i instance.InterfaceStatus) bool { return i.Name == name })
	})
	var err error
	for _, name := range fresh {
		if _, err = loader.FindDevice(name); err != nil {
			break
		}
	}
	if err == nil {
		err = config.apply(false)
	}

	// Even so: a slip in a file or a flag must not leave a rebooted host unprotected.
	if _, restoreErr := d.Instance.Restore(); err == nil {
		err = restoreErr
	}
	if err == nil && len(fresh) > 0 {
		_, _, err = d.Instance.Attach(fresh, loader.Auto, nil)
	}
	return err
}

func (d Daemon) restore() {
	if !d.Instance.NeedsRestore() {
		return
	}
	result, err := d.Instance.Restore()
	if err != nil {
		d.Log.Error("cannot restore", "error", err)
	} else if result.Changed {
		d.Log.Info("restored", "attached", result.Modes)
		debug.FreeOSMemory()
	}
}

func (d Daemon) metricsServer(config *configFile) *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.Collector{Instance: d.Instance}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if d.ConfigPath != "" {
		registry.MustRegister(config.applied)
	}

	errorLog := slog.NewLogLogger(d.Log.Handler(), slog.LevelError)
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: errorLog, MaxRequestsInFlight: 8}))
	return &http.Server{
		Handler: routes, ErrorLog: errorLog, MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute,
	}
}
