// Package loader loads the programs, attaches them and pins them, and explains why the kernel or a
// device refuses.
package loader

import (
	"cmp"
	"fmt"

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
	config, err := maps.NewConstant("xdplimit_config", image.Config)
	if err != nil {
		return nil, Explain(err)
	}
	defer config.Close()
	tables, err := maps.NewConstant("xdplimit_tables", image.Tables)
	if err != nil {
		return nil, Explain(err)
	}
	defer tables.Close()

	b := binding{image: image, programs: Programs{}, regions: map[string]maps.Region{
		bpf.KernelVarConfigValue:    config,
		bpf.KernelVarTables:         tables,
		bpf.KernelVarBuckets:        state.Buckets.Region,
		bpf.KernelVarCounters:       state.Counters.Region,
		bpf.KernelVarLeaseMap:       state.Pools[maps.LeaseMap],
		bpf.KernelVarObservationMap: state.Pools[maps.ObservationMap],
		bpf.WatchVarCallMap:         state.Pools[maps.CallMap],
		bpf.WatchMapEvents:          state.Pools[maps.EventMap],
	}}
	if state.Clock != nil {
		b.regions[bpf.KernelVarSuppliedTimeNs] = state.Clock.Region
	}
	err = b.load(bpf.LoadKernel, map[Pin]string{ProgramPin: bpf.KernelProgXdplimit})
	if err == nil && len(state.Pools) > 0 {
		err = b.load(bpf.LoadWatch, map[Pin]string{
			IngressPin: bpf.WatchProgXdplimitIn, EgressPin: bpf.WatchProgXdplimitOut, SweepPin: bpf.WatchProgXdplimitSweep,
		})
	}
	if err != nil {
		b.programs.Close()
		return nil, err
	}
	return b.programs, nil
}

// binding ties programs to maps, by the maps' names in C.
type binding struct {
	image    maps.Image
	regions  map[string]maps.Region
	programs Programs
}

func (b binding) load(object func() (*ebpf.CollectionSpec, error), names map[Pin]string) error {
	collection, err := object()
	if err != nil {
		return err
	}
	// Instructions refer to a variable by its section.
	variableIn := map[string]string{}
	for name, variable := range collection.Variables {
		variableIn[variable.SectionName] = name
	}
	constants := specialize.Constants{
		collection.Variables[bpf.KernelVarConfigValue].SectionName: b.image.Config,
		collection.Variables[bpf.KernelVarTables].SectionName:      b.image.Tables,
	}

	for pin, name := range names {
		spec := collection.Programs[name]
		if spec.Instructions, err = specialize.Program(spec.Instructions, constants); err != nil {
			return err
		}
		for i := range spec.Instructions {
			if ins := &spec.Instructions[i]; ins.IsLoadFromMap() {
				name := cmp.Or(variableIn[ins.Reference()], ins.Reference())
				if region := b.regions[name]; region.Map == nil || ins.AssociateMap(region.Map) != nil {
					return fmt.Errorf("program %s needs the map %s, which does not exist", spec.Name, name)
				}
			}
		}
		if b.programs[pin], err = ebpf.NewProgram(spec); err != nil {
			return Explain(err)
		}
	}
	return nil
}
