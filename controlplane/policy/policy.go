// Package policy parses, validates and edits the policy document. It knows nothing of the kernel.
package policy

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"

	"go.yaml.in/yaml/v4"
)

// Version is the only version of the document.
const Version = 1

// Limits on what a policy may hold.
const (
	MaxFileBytes = 8 << 20
	MaxRules     = 1000
	// MaxMatchValues bounds the prefixes, ports, protocols and interfaces of all rules together.
	MaxMatchValues = 100_000
)

// DefaultRuleName is the rule that the flags of attach set.
const DefaultRuleName = "default"

// Policy is the document. A zero field means its default.
type Policy struct {
	Version int    `json:"version"         yaml:"version"`
	Memory  Memory `json:"memory,omitzero" yaml:"memory,omitempty"`
	Rules   []Rule `json:"rules"           yaml:"rules"`
	Pools   []Pool `json:"pools,omitempty" yaml:"pools,omitempty"`
}

// Rule is a token bucket for each source, each destination or all of the packets that it matches.
type Rule struct {
	Name   string        `json:"name"              yaml:"name"`
	Match  Match         `json:"match,omitzero"    yaml:"match,omitempty"`
	Per    Scope         `json:"per,omitempty"     yaml:"per,omitempty"`
	Prefix PrefixLengths `json:"prefix,omitzero"   yaml:"prefix,omitempty,flow"`
	Rate   Rate          `json:"rate"              yaml:"rate"`
	Burst  Burst         `json:"burst,omitzero"    yaml:"burst,omitempty"`
	DryRun bool          `json:"dry-run,omitempty" yaml:"dry-run,omitempty"`
}

// Match selects packets. Every term must hold, and an empty term holds for all.
type Match struct {
	Protocols    []Protocol  `json:"protocol,omitempty"     yaml:"protocol,omitempty,flow"`
	Ports        []PortRange `json:"ports,omitempty"        yaml:"ports,omitempty,flow"`
	SourcePorts  []PortRange `json:"source-ports,omitempty" yaml:"source-ports,omitempty,flow"`
	Sources      []Network   `json:"sources,omitempty"      yaml:"sources,omitempty,flow"`
	Except       []Network   `json:"except,omitempty"       yaml:"except,omitempty,flow"`
	Destinations []Network   `json:"destinations,omitempty" yaml:"destinations,omitempty,flow"`
	Interfaces   []string    `json:"interfaces,omitempty"   yaml:"interfaces,omitempty,flow"`
	New          bool        `json:"new,omitempty"          yaml:"new,omitempty"`
	Fragments    bool        `json:"fragments,omitempty"    yaml:"fragments,omitempty"`
}

// Scope says which packets share a bucket.
type Scope string

// The scopes. A rule that names none is PerSource.
const (
	PerSource      Scope = "source"
	PerDestination Scope = "destination"
	PerAll         Scope = "all"
)

// PrefixLengths says how many leading bits of an address choose its bucket.
type PrefixLengths struct {
	IPv4 int `json:"ipv4,omitempty" yaml:"ipv4,omitempty"`
	IPv6 int `json:"ipv6,omitempty" yaml:"ipv6,omitempty"`
}

// Empty returns the policy that only counts.
func Empty() Policy {
	return Policy{Version: Version, Rules: []Rule{}}
}

// Enforces reports whether any rule or pool may drop a packet.
func (p Policy) Enforces() bool {
	return slices.ContainsFunc(p.Rules, func(r Rule) bool { return !r.DryRun }) ||
		slices.ContainsFunc(p.Pools, func(pool Pool) bool { return !pool.DryRun })
}

// Rule returns the rule with that name.
func (p Policy) Rule(name string) (Rule, bool) {
	if i := p.indexOf(name); i >= 0 {
		return p.Rules[i], true
	}
	return Rule{}, false
}

func (p Policy) indexOf(name string) int {
	return slices.IndexFunc(p.Rules, func(r Rule) bool { return r.Name == name })
}

// YAML returns the document in a form that Parse reads back unchanged.
func (p Policy) YAML() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := cmp.Or(encoder.Encode(p), encoder.Close()); err != nil {
		return nil, fmt.Errorf("encode policy: %w", err)
	}
	return out.Bytes(), nil
}

// UnmarshalJSON validates a stored policy like any other, but does not read its files.
func (p *Policy) UnmarshalJSON(document []byte) (err error) {
	*p, err = new(decoder).document("policy", document)
	return err
}

// effectiveBurst returns the size of the bucket, in the rate's unit. By default that is one
// period's worth, and at least one packet.
func (r Rule) effectiveBurst() uint64 {
	switch {
	case r.Rate.Amount == 0:
		return 0
	case r.Burst.Amount != 0:
		return r.Burst.Amount
	case r.Rate.Unit == Bytes:
		return max(uint64(math.Ceil(r.Rate.Amount)), FullFrameBytes)
	default:
		return uint64(math.Ceil(r.Rate.Amount))
	}
}

// Effective is a rule with its defaults filled in, as reports show it.
type Effective struct {
	Name  string `json:"name"`
	Match Match  `json:"match"`
	Per   Scope  `json:"per"`
	// Prefix is zero for PerAll.
	Prefix    PrefixLengths `json:"prefix,omitzero"`
	Rate      Rate          `json:"rate"`
	Unit      Unit          `json:"unit"`
	PerSecond float64       `json:"per_second"`
	Burst     uint64        `json:"burst"`
	DryRun    bool          `json:"dry_run"`
}

// Effective fills in the rule's defaults.
func (r Rule) Effective() Effective {
	effective := Effective{
		Name: r.Name, Match: r.Match, Per: cmp.Or(r.Per, PerSource), DryRun: r.DryRun,
		Rate: r.Rate, Unit: r.Rate.Unit, PerSecond: r.Rate.PerSecond(), Burst: r.effectiveBurst(),
	}
	if r.Per != PerAll {
		// One IPv4 address, and one IPv6 subnet, since a host can use all of its own.
		effective.Prefix = PrefixLengths{IPv4: cmp.Or(r.Prefix.IPv4, 32), IPv6: cmp.Or(r.Prefix.IPv6, 64)}
	}
	return effective
}

// Effective fills in the defaults of every rule.
func (p Policy) Effective() []Effective {
	rules := make([]Effective, len(p.Rules))
	for i, rule := range p.Rules {
		rules[i] = rule.Effective()
	}
	return rules
}

// IsZero reports whether the match selects every packet.
func (m Match) IsZero() bool {
	return m.values() == 0 && !m.New && !m.Fragments
}

// NeedsPorts reports whether only a packet with ports can match.
func (m Match) NeedsPorts() bool {
	return len(m.Ports)+len(m.SourcePorts) > 0
}

func (m Match) values() int {
	return len(m.Protocols) + len(m.Ports) + len(m.SourcePorts) +
		len(m.Sources) + len(m.Except) + len(m.Destinations) + len(m.Interfaces)
}
