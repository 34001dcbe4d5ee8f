package instance

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"

	"xdplimit/bpf"
	"xdplimit/controlplane/compile"
	"xdplimit/loader"
	"xdplimit/maps"
)

// publish stores the state file and makes the kernel follow it. Everything that the kernel or a
// driver is likely to refuse comes before the store, and the manifest comes last: until it agrees
// with the state file and the links, the next command knows to publish again.
func (c *change) publish(file []byte) error {
	next, err := c.nextManifest(file)
	if err != nil {
		return err
	}
	machine, err := maps.ThisMachine()
	if err != nil {
		return err
	}
	input := compile.Input{Policy: c.next.Policy, Interfaces: next.Interfaces, Overrides: kernelOverrides(c.next.Overrides)}
	input.Pools, _ = compile.Expand(c.next.Policy.Pools, c.next.Found)
	next.Slots = next.Slots.Next(input)
	target := maps.Target{Machine: machine, BucketBytes: c.next.Policy.Memory.Bytes()}
	image := input.Tables(next.Slots, next.Secret).Encode(target)
	digest := sha256.Sum256(slices.Concat([]byte(c.Version), bpf.Digest(), image.Digest()))
	next.Digest = digest[:]

	state, unpinned, err := c.openState(target)
	if err != nil {
		return err
	}
	defer state.Close()

	if len(unpinned) == 0 && len(c.joining) == 0 && c.manifest != nil &&
		bytes.Equal(c.manifest.Digest, next.Digest) && c.runsOnly(c.manifest.Program) {
		if err := c.store(file); err != nil || c.isSettled(file) && c.manifest.sameOwner(next) {
			return err
		}
		return c.writeManifest(next)
	}

	// An interrupted run of this same change has already put these slots to use.
	if resuming := c.manifest != nil && !c.runsOnly(c.manifest.Program) && bytes.Equal(file, c.old.file); !resuming {
		if err := resetFresh(state, next.Slots); err != nil {
			return err
		}
	}
	programs, err := loader.Load(image, state)
	if err != nil {
		return err
	}
	defer programs.Close()
	return c.install(programs, unpinned, next)
}

func (c *change) install(programs loader.Programs, unpinned map[loader.Pin]loader.Pinnable, next *manifest) error {
	info, err := programs[loader.ProgramPin].Info()
	if err != nil {
		return fmt.Errorf("identify the program: %w", err)
	}
	next.Program, _ = info.ID()

	running := slices.Clone(c.links)
	if err := c.join(programs, next); err != nil {
		return err
	}
	if err := c.store(next.State); err != nil {
		return err
	}
	if err := c.swap(running, programs); err != nil {
		return err
	}

	for pin, program := range programs {
		unpinned[pin] = program
	}
	for pin, object := range unpinned {
		if err := c.Pins.Put(pin, object); err != nil {
			return err
		}
	}
	if len(c.next.Policy.Pools) == 0 {
		if err := c.Pins.RemovePools(); err != nil {
			return err
		}
	}
	c.changed = true
	return c.writeManifest(next)
}

func (c *change) nextManifest(file []byte) (*manifest, error) {
	var next manifest
	if c.manifest != nil {
		next = *c.manifest
	} else {
		created, err := c.Pins.Create()
		if err != nil {
			return nil, err
		}
		if c.empty {
			c.undo = append(c.undo, func() error { return c.Pins.Clear(created) })
		}
		next = manifest{Layout: layout, OwnsDir: created}
		rand.Read(next.Secret[:])
	}
	if !c.elsewhere {
		var err error
		if next.Namespace, err = loader.NetworkNamespace(); err != nil {
			return nil, err
		}
	}

	next.Version, next.StateDir, next.State, next.Interfaces = c.Version, c.Store.Identity(), file, nil
	for _, wanted := range c.next.Interfaces {
		next.Interfaces = append(next.Interfaces, compile.Interface{Name: wanted.Name, Indexes: c.indexesFor(wanted.Name)})
	}
	return &next, nil
}

// indexesFor returns the ifindexes that the interface's packets will carry.
func (c *change) indexesFor(name string) []int {
	for _, j := range c.joining {
		if j.device.Name == name {
			return j.device.Indexes()
		}
	}
	l := c.live(name)
	if l == nil {
		return nil
	}
	known := c.manifest.indexesOf(name)
	if !c.elsewhere {
		if device, err := loader.FindDevice(name); err == nil {
			known = device.Indexes()
		}
	}
	if len(known) > 0 && known[0] == l.Index {
		return known
	}
	return []int{l.Index}
}

// join attaches the new devices.
func (c *change) join(programs loader.Programs, next *manifest) error {
	for _, j := range c.joining {
		l, warning, err := loader.Attach(j.device, j.mode, programs[loader.ProgramPin])
		if err != nil && j.optional {
			c.Warn(err.Error())
			continue
		} else if err != nil {
			return err
		}
		if warning != "" {
			c.Warn(warning)
		}

		if former := c.live(l.Interface); former != nil {
			c.Warn(fmt.Sprintf("the device that was attached as %s has been renamed or moved, and the new %[1]s takes its place", l.Interface))
			err = c.Pins.Detach(former)
		}
		l.Program, c.links, c.joined = next.Program, slices.Insert(c.links, 0, l), append(c.joined, l.Interface)
		c.undo = append(c.undo, func() error { return c.Pins.Detach(l) })
		if err == nil {
			err = c.Pins.Keep(l)
		}
		if err == nil {
			err = c.Pins.Hook(l, programs)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// swap moves the links to the programs. Each packet meets one whole program or the other.
func (c *change) swap(links loader.Links, programs loader.Programs) error {
	// XDP first, so that after a crash its program shows that the rest may be unfinished.
	run := func(l *loader.Link, programs loader.Programs) error {
		if err := l.Update(programs[loader.ProgramPin]); err != nil {
			return err
		}
		return c.Pins.Hook(l, programs)
	}
	for _, l := range links {
		if !l.Live() {
			continue
		}
		c.undo = append(c.undo, func() error {
			previous := c.Pins.Programs()
			defer previous.Close()
			if previous[loader.ProgramPin] == nil {
				return fmt.Errorf("%s has no earlier program", c.Pins)
			}
			return run(l, previous)
		})
		if err := run(l, programs); err != nil {
			return err
		}
	}
	return nil
}
