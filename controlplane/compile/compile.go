// Package compile turns a policy into the kernel's tables. It is pure.
package compile

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"xdplimit/controlplane/policy"
	"xdplimit/maps"
)

// Interface is an interface that the tables will serve.
type Interface struct {
	Name string `json:"name"`
	// Indexes is the device's ifindex, then those of a bond's members. It is empty while there is no device.
	Indexes []int `json:"indexes"`
}

// Input is all that the tables are made from.
type Input struct {
	Policy     policy.Policy
	Interfaces []Interface
	// Pools stands in for those of the Policy.
	Pools     []Pool
	Overrides map[netip.AddrPort]Override
}

func perSecond(perSource, total uint64) maps.Reserve {
	return maps.Reserve{
		PerSource: maps.Limit{Amount: float64(perSource), Period: time.Second, Burst: perSource},
		Total:     maps.Limit{Amount: float64(total), Period: time.Second, Burst: total},
	}
}

// Ample for a large link or a busy caller, and harmless as a flood.
var (
	essentialReserve = perSecond(100, 1000)
	rejectReserve    = perSecond(1000, 10_000)
)

// Tables compiles the input. slots must come from Slots.Next for the same one.
func (in Input) Tables(slots Slots, secret maps.Secret) *maps.Tables {
	p := in.Policy
	tables := &maps.Tables{
		Secret:       secret,
		Enforces:     p.Enforces(),
		Ports:        portSpans(p.Rules, func(m policy.Match) []policy.PortRange { return m.Ports }),
		SourcePorts:  portSpans(p.Rules, func(m policy.Match) []policy.PortRange { return m.SourcePorts }),
		Sources:      addressSpans(p.Rules, func(m policy.Match) (_, _ []policy.Network) { return m.Sources, m.Except }),
		Destinations: addressSpans(p.Rules, func(m policy.Match) (_, _ []policy.Network) { return m.Destinations, nil }),
		Elsewhere:    rulesOn(p.Rules, Interface{}),
	}
	fillKinds(&tables.Kinds, p.Rules)
	for i := range tables.Reserves {
		tables.Reserves[i] = essentialReserve
	}
	tables.Reserves[maps.RejectReserve] = rejectReserve
	for _, pool := range in.Pools {
		tables.Pools = append(tables.Pools, compilePool(pool, slots, in.Overrides))
	}
	for _, rule := range p.Rules {
		compiled := compileRule(rule)
		compiled.CounterSlot = slots.Rules.Slots[rule.Name]
		compiled.SharedSlot = slots.Buckets.Slots[compiled.Identity]
		// With the slot, a rule that returns to an earlier rate does not find its old debts.
		compiled.Identity += fmt.Sprint(" #", compiled.SharedSlot)
		tables.Rules = append(tables.Rules, compiled)
	}
	for _, attached := range in.Interfaces {
		tables.Interfaces = append(tables.Interfaces, maps.Interface{
			Indexes:     attached.Indexes,
			CounterSlot: slots.Interfaces.Slots[attached.Name],
			Rules:       rulesOn(p.Rules, attached),
		})
	}
	return tables
}

var scopes = map[policy.Scope]maps.Scope{
	policy.PerSource: maps.PerSource, policy.PerDestination: maps.PerDestination, policy.PerAll: maps.PerAll,
}

func compileRule(rule policy.Rule) maps.Rule {
	effective := rule.Effective()
	return maps.Rule{
		Identity: identity(effective),
		Limit: maps.Limit{
			Amount:         rule.Rate.Amount,
			Period:         rule.Rate.Period,
			Burst:          effective.Burst,
			InBytes:        rule.Rate.Unit == policy.Bytes,
			AdmitsOversize: rule.Burst.IsZero(),
		},
		Scope:      scopes[effective.Per],
		PrefixBits: [maps.Families]int{effective.Prefix.IPv4, effective.Prefix.IPv6},
		DryRun:     rule.DryRun,
	}
}

// identity is everything that gives a debt its meaning. A rule keeps its debts while this stays
// the same, and a new rate starts with full buckets. Changing the text forgives every debt on upgrade.
func identity(rule policy.Effective) string {
	return fmt.Sprintf("%s %s /%d /%d %.12g %s %d",
		rule.Name, rule.Per, rule.Prefix.IPv4, rule.Prefix.IPv6, rule.PerSecond, rule.Unit, rule.Burst)
}

func rulesOn(rules []policy.Rule, attached Interface) (set maps.RuleSet) {
	loopback := slices.Contains(attached.Indexes, maps.LoopbackIndex)
	for i, rule := range rules {
		named := rule.Match.Interfaces
		set.Put(i, slices.Contains(named, attached.Name) || len(named) == 0 && !loopback)
	}
	return set
}

func fillKinds(kinds *[maps.Kinds]maps.RuleSet, rules []policy.Rule) {
	var anyProtocol, portless, established, whole maps.RuleSet
	for i, rule := range rules {
		anyProtocol.Put(i, len(rule.Match.Protocols) == 0)
		portless.Put(i, !rule.Match.NeedsPorts())
		established.Put(i, !rule.Match.New)
		whole.Put(i, !rule.Match.Fragments)
	}
	byProtocol := slices.Repeat([]maps.RuleSet{anyProtocol}, 256)
	for i, rule := range rules {
		for _, protocol := range rule.Match.Protocols {
			for _, number := range protocol.Numbers() {
				byProtocol[number].Put(i, true)
			}
		}
	}

	for kind := range maps.Kinds {
		set := byProtocol[uint8(kind)]
		if kind&maps.KindNoPorts != 0 || !policy.HasPorts(uint8(kind)) {
			set = set.Intersect(portless)
		}
		if kind&maps.KindNew == 0 {
			set = set.Intersect(established)
		}
		if kind&maps.KindFragment == 0 {
			set = set.Intersect(whole)
		}
		kinds[kind] = set
	}
}
