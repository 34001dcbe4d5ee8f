// Package loader loads the programs, attaches them and pins them, and explains why the kernel or a
// device refuses.
package loader

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/cilium/ebpf"

	"xdplimit/bpf"
	"xdplimit/loader/specialize"
	"xdplimit/maps"
)

// State is the maps that outlive a program.
type State struct {
	Buckets  maps.Buckets
	Counters maps.Counters
	// Pools is empty unless the policy has pools.
	Pools maps.PoolState
	// Clock is for an image built with a supplied clock.
	Clock *maps.Clock
}

// Close closes the maps that are open.
func (s State) Close() {
	s.Buckets.Close()
	s.Counters.Close()
	s.Pools.Close()
	if s.Clock != nil {
		s.Clock.Close()
	}
}

// Programs is all that runs one policy, by the pin of each. Without pools that is only ProgramPin.
type Programs map[Pin]*ebpf.Program

// Close closes the programs. Those that are attached or pinned go on.
func (p Programs) Close() {
	for _, program := range p {
		program.Close()
	}
}

// Load returns programs that enforce the image on the state.
func Load(image maps.Image, state State) (Programs, error) {
	b := binding{
		programs: Programs{},
		constants: specialize.Constants{
			bpf.KernelVarConfigValue: {Contents: image.Config},
			bpf.KernelVarTables:      {Contents: image.Tables},
			bpf.KernelVarRuleMap:     {Contents: image.Rules, Stride: maps.RuleBytes},
		},
		regions: map[string]maps.Region{
			bpf.KernelVarBuckets:        state.Buckets.Region,
			bpf.KernelVarCounters:       state.Counters.Region,
			bpf.KernelVarLeaseMap:       state.Pools[maps.LeaseMap],
			bpf.KernelVarObservationMap: state.Pools[maps.ObservationMap],
			bpf.WatchVarCallMap:         state.Pools[maps.CallMap],
			bpf.WatchMapEvents:          state.Pools[maps.EventMap],
		},
	}
	if state.Clock != nil {
		b.regions[bpf.KernelVarSuppliedTimeNs] = state.Clock.Region
	}
	for name, constant := range b.constants {
		region, err := maps.NewConstant("xdplimit_"+name, constant.Contents)
		if err != nil {
			return nil, Explain(err)
		}
		defer region.Close()
		b.regions[name] = region
	}

	b.start(bpf.LoadKernel, map[Pin]string{ProgramPin: bpf.KernelProgXdplimit})
	if len(state.Pools) > 0 {
		b.start(bpf.LoadWatch, map[Pin]string{
			IngressPin: bpf.WatchProgXdplimitIn, EgressPin: bpf.WatchProgXdplimitOut, SweepPin: bpf.WatchProgXdplimitSweep,
		})
	}
	if b.loading.Wait(); b.err != nil {
		b.programs.Close()
		return nil, b.err
	}
	return b.programs, nil
}

// binding ties programs to maps, by the maps' names in C, and loads them side by side.
type binding struct {
	constants specialize.Constants
	regions   map[string]maps.Region

	loading  sync.WaitGroup
	mutex    sync.Mutex
	programs Programs
	err      error
}

func (b *binding) start(object func() (*ebpf.CollectionSpec, error), names map[Pin]string) {
	collection, parseErr := object()
	for pin, name := range names {
		b.loading.Go(func() {
			var program *ebpf.Program
			err := parseErr
			if err == nil {
				program, err = b.load(collection, collection.Programs[name].Copy())
			}
			b.mutex.Lock()
			defer b.mutex.Unlock()
			b.programs[pin], b.err = program, cmp.Or(b.err, err)
		})
	}
}

func (b *binding) load(collection *ebpf.CollectionSpec, spec *ebpf.ProgramSpec) (program *ebpf.Program, err error) {
	// Instructions refer to a variable by its section.
	variableIn, constants := map[string]string{}, specialize.Constants{}
	for name, variable := range collection.Variables {
		variableIn[variable.SectionName], constants[variable.SectionName] = name, b.constants[name]
	}
	if spec.Instructions, err = specialize.Program(spec.Instructions, constants); err != nil {
		return nil, err
	}
	for i := range spec.Instructions {
		if ins := &spec.Instructions[i]; ins.IsLoadFromMap() {
			name := cmp.Or(variableIn[ins.Reference()], ins.Reference())
			if region := b.regions[name]; region.Map == nil || ins.AssociateMap(region.Map) != nil {
				return nil, fmt.Errorf("program %s needs the map %s, which does not exist", spec.Name, name)
			}
		}
	}
	if program, err = ebpf.NewProgram(spec); err != nil {
		return nil, Explain(err)
	}
	return program, nil
}
