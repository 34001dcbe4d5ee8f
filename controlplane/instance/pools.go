package instance

import (
	"fmt"

	"github.com/cilium/ebpf"

	"xdplimit/controlplane/compile"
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
