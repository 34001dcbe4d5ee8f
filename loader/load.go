// Package loader loads the program, attaches it and pins it, and explains why the kernel or a
// device refuses.
package loader

import (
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
	// Clock is for an image built with a supplied clock.
	Clock *maps.Clock
}

// Load returns a program that enforces the image on the state.
func Load(image maps.Image, state State) (*ebpf.Program, error) {
	collection, err := bpf.LoadKernel()
	if err != nil {
		return nil, err
	}
	spec := collection.Programs[bpf.KernelProgXdplimit]
	sectionOf := func(variable string) string { return collection.Variables[variable].SectionName }

	spec.Instructions, err = specialize.Program(spec.Instructions, specialize.Constants{
		sectionOf(bpf.KernelVarConfigValue): image.Config,
		sectionOf(bpf.KernelVarTables):      image.Tables,
	})
	if err != nil {
		return nil, err
	}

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

	regions := map[string]maps.Region{
		sectionOf(bpf.KernelVarConfigValue): config,
		sectionOf(bpf.KernelVarTables):      tables,
		sectionOf(bpf.KernelVarBuckets):     state.Buckets.Region,
		sectionOf(bpf.KernelVarCounters):    state.Counters.Region,
	}
	if state.Clock != nil {
		regions[sectionOf(bpf.KernelVarSuppliedTimeNs)] = state.Clock.Region
	}
	for i := range spec.Instructions {
		if ins := &spec.Instructions[i]; ins.IsLoadFromMap() {
			if err := ins.AssociateMap(regions[ins.Reference()].Map); err != nil {
				return nil, fmt.Errorf("bind map %s: %w", ins.Reference(), err)
			}
		}
	}

	program, err := ebpf.NewProgram(spec)
	if err != nil {
		return nil, Explain(err)
	}
	return program, nil
}

// Close closes the maps that are open.
func (s State) Close() {
	s.Buckets.Close()
	s.Counters.Close()
	if s.Clock != nil {
		s.Clock.Close()
	}
}
