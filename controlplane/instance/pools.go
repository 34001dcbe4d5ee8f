package instance

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"

	"xdplimit/breaker"
	"xdplimit/controlplane/compile"
	"xdplimit/controlplane/policy"
	"xdplimit/controlplane/store"
	"xdplimit/loader"
	"xdplimit/maps"
)

// openPoolState opens those of the pools' maps that are pinned.
func (i Instance) openPoolState() (maps.PoolState, error) {
	state := maps.PoolState{}
	for _, m := range maps.PoolMaps {
		region, err := i.Pins.Region(loader.PoolPin(m))
		if err == nil {
			if state[m], err = region, m.Check(region); err != nil {
				err = i.foreignPins(err)
			}
		}
		if ignoreMissing(err) != nil {
			state.Close()
			return nil, err
		}
	}
	return state, nil
}

// Published is the pools as the kernel runs them.
type Published struct {
	State store.State
	Pools []compile.Pool
	Slots compile.Slots
	// Maps and Sweep are nil unless pools are running.
	Maps  maps.PoolState
	Sweep *ebpf.Program
}

// Close closes the maps and the program.
func (p Published) Close() {
	p.Maps.Close()
	p.Sweep.Close()
}

// Published opens the pools. It waits for a change that is under way, so that the parts agree.
func (i Instance) Published() (p Published, err error) {
	lock, err := i.Store.Lock(lockPatience)
	if err != nil {
		return p, err
	}
	defer lock.Close()
	published, err := i.readManifest()
	if err != nil || published == nil {
		return p, err
	}
	if p.State, err = store.Decode(published.State); err != nil || len(p.State.Policy.Pools) == 0 {
		return p, err
	}
	p.Pools, _ = compile.Expand(p.State.Policy.Pools, p.State.Found)
	p.Slots = published.Slots
	if p.Maps, err = i.openPoolState(); err == nil && len(p.Maps) < len(maps.PoolMaps) {
		err = fmt.Errorf("some pins are missing from %s: run `xdplimit attach` again", i.Pins)
	}
	if err == nil {
		p.Sweep, err = i.Pins.Program(loader.SweepPin)
	}
	if err != nil {
		p.Close()
		return Published{}, err
	}
	return p, nil
}

// PoolStatus is a pool and its breakers.
type PoolStatus struct {
	Name           string              `json:"name"`
	Protocol       policy.PoolProtocol `json:"protocol"`
	DryRun         bool                `json:"dry_run"`
	MaxConnections int                 `json:"max_connections,omitempty"`
	// Connections is counted only if there is a MaxConnections.
	Connections uint64          `json:"connections"`
	Backends    []BackendStatus `json:"backends"`
}

// BackendStatus is a breaker as the kernel applies it now.
type BackendStatus struct {
	Pool    string         `json:"pool"`
	Backend netip.AddrPort `json:"backend"`
	State   breaker.State  `json:"state"`
	// Forced means that State is an operator's override.
	Forced bool `json:"forced"`
	// Share is the part of new calls that the backend gets, apart from probes.
	Share float64       `json:"share"`
	Cause breaker.Cause `json:"cause,omitempty"`
	// Until is when the state, the step of the ramp or the override ends.
	Until time.Time `json:"until,omitzero"`
	maps.CallCounts
}

// Backends lists the backends of all pools.
func (s Status) Backends() []BackendStatus {
	backends := []BackendStatus{}
	for _, pool := range s.Pools {
		backends = append(backends, pool.Backends...)
	}
	return backends
}

// CallStatus is what escaped observation.
type CallStatus struct {
	LostEvents uint64 `json:"lost_events"`
	Untracked  uint64 `json:"untracked"`
}

func (i Instance) readPools(published *manifest, state store.State, status *Status) error {
	if len(state.Policy.Pools) == 0 {
		return nil
	}
	pinned, err := i.openPoolState()
	if err != nil {
		return err
	}
	defer pinned.Close()
	var kernel *maps.Breakers
	if published != nil && len(pinned) == len(maps.PoolMaps) {
		if kernel, err = pinned.Breakers(); err != nil {
			return err
		}
		defer kernel.Close()
		status.Calls = CallStatus{LostEvents: kernel.LostEvents(), Untracked: kernel.Untracked()}
	}

	overrides := map[netip.AddrPort]store.Override{}
	for _, override := range state.ActiveOverrides() {
		overrides[override.Backend] = override
	}
	pools, _ := compile.Expand(state.Policy.Pools, state.Found)
	for _, pool := range pools {
		entry := PoolStatus{
			Name: pool.Name, Protocol: pool.EffectiveProtocol(), DryRun: pool.DryRun, MaxConnections: pool.MaxConnections,
			Backends: make([]BackendStatus, len(pool.Addresses)),
		}
		if kernel != nil {
			entry.Connections = kernel.Connections(published.Slots.Pools.Slots[pool.Name])
		}
		for n, address := range pool.Addresses {
			backend := &entry.Backends[n]
			*backend = BackendStatus{Pool: pool.Name, Backend: address, Share: 1}
			if kernel != nil {
				slot := published.Slots.Backends.Slots[pool.Key(address)]
				backend.CallCounts = kernel.Calls(slot)
				backend.applyLease(kernel.Lease(slot))
			}
			if override, forced := overrides[address]; forced {
				backend.applyOverride(override)
			}
		}
		status.Pools = append(status.Pools, entry)
	}
	return nil
}

func (b *BackendStatus) applyLease(lease maps.Lease) {
	if lease.State == breaker.Closed || time.Now().After(lease.Expiry) {
		return
	}
	b.State, b.Cause, b.Until, b.Share = lease.State, lease.Cause, lease.Until, 0
	if lease.State == breaker.Recovering {
		b.Share = lease.Share
	}
}

func (b *BackendStatus) applyOverride(override store.Override) {
	b.State, b.Forced, b.Cause, b.Until, b.Share = breaker.Closed, true, breaker.CauseOverride, override.Until, 1
	if override.Open {
		b.State, b.Share = breaker.Open, 0
	}
}

// PoolProblems says what keeps the pools from working.
func (i Instance) PoolProblems(state store.State) []string {
	pools, problems := compile.Expand(state.Policy.Pools, state.Found)
	if len(pools) > 0 && !i.Store.DaemonRunning() {
		problems = append(problems, "the policy has pools but no daemon is running, so no backend will be ejected: start `xdplimit daemon`")
	}
	if len(pools) == 0 {
		return problems
	}
	k, err := i.openKernel()
	if err != nil {
		return problems
	}
	defer k.close()
	var indexes []int
	for _, l := range k.links {
		if l.Live() && !k.elsewhere {
			indexes = append(indexes, l.Index)
		}
	}
	for _, pool := range pools {
		if problem := unseen(pool, indexes); problem != "" && len(indexes) > 0 {
			problems = append(problems, problem)
		}
	}
	return problems
}

// unseen asks the routing table about a sample of the pool's backends.
func unseen(pool compile.Pool, indexes []int) string {
	const sample = 16
	for n := 0; n < len(pool.Addresses); n += max(len(pool.Addresses)/sample, 1) {
		address := pool.Addresses[n]
		crosses, instead := loader.MayCross(address.Addr(), indexes)
		switch {
		case crosses:
		case instead == "":
			return fmt.Sprintf("pool %s: no attached interface can see %v, since this host has no route to it", pool.Name, address)
		default:
			return fmt.Sprintf("pool %s: no attached interface can see %v: run `xdplimit attach %s`", pool.Name, address, instead)
		}
	}
	return ""
}
