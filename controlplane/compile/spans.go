package compile

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"

	"xdplimit/controlplane/policy"
	"xdplimit/maps"
)

// sweep cuts a key space at every edge of every rule's ranges.
type sweep struct {
	edges []edge
}

// edge changes a rule's score from a key on. A rule accepts the keys where its score is positive.
type edge struct {
	at    maps.Key
	rule  int
	score int64
}

// One exception outweighs any number of overlapping inclusions.
const (
	included = 1
	excepted = -1 << 32
)

func (s *sweep) all(rule int) {
	s.edges = append(s.edges, edge{maps.Key{}, rule, included})
}

func (s *sweep) between(first, last maps.Key, rule int, score int64) {
	s.edges = append(s.edges, edge{first, rule, score})
	low, carry := bits.Add64(last.Low, 1, 0)
	if high, overflow := bits.Add64(last.High, 0, carry); overflow == 0 {
		s.edges = append(s.edges, edge{maps.Key{High: high, Low: low}, rule, -score})
	}
}

func (s *sweep) spans() []maps.Span {
	slices.SortFunc(s.edges, func(a, b edge) int {
		return cmp.Or(cmp.Compare(a.at.High, b.at.High), cmp.Compare(a.at.Low, b.at.Low))
	})
	var scores [maps.MaxRules]int64
	var rules maps.RuleSet
	spans := []maps.Span{{}}
	for i, e := range s.edges {
		scores[e.rule] += e.score
		rules.Put(e.rule, scores[e.rule] > 0)
		if i+1 < len(s.edges) && s.edges[i+1].at == e.at {
			continue
		}
		if last := &spans[len(spans)-1]; last.From == e.at {
			last.Rules = rules
		} else if last.Rules != rules {
			spans = append(spans, maps.Span{From: e.at, Rules: rules})
		}
	}
	return spans
}

func portSpans(rules []policy.Rule, term func(policy.Match) []policy.PortRange) []maps.Span {
	var s sweep
	for i, rule := range rules {
		ranges := term(rule.Match)
		if len(ranges) == 0 {
			s.all(i)
		}
		for _, ports := range ranges {
			s.between(maps.Key{Low: uint64(ports.First)}, maps.Key{Low: uint64(ports.Last)}, i, included)
		}
	}
	return s.spans()
}

func addressSpans(rules []policy.Rule, term func(policy.Match) (include, except []policy.Network)) [maps.Families][]maps.Span {
	var sweeps [maps.Families]sweep
	add := func(networks []policy.Network, rule int, score int64) {
		for _, network := range networks {
			family := maps.IPv6
			if network.Prefix.Addr().Is4() {
				family = maps.IPv4
			}
			first, last := bounds(network.Prefix)
			sweeps[family].between(first, last, rule, score)
		}
	}
	for i, rule := range rules {
		include, except := term(rule.Match)
		if len(include) == 0 {
			sweeps[maps.IPv4].all(i)
			sweeps[maps.IPv6].all(i)
		}
		add(include, i, included)
		add(except, i, excepted)
	}
	return [maps.Families][]maps.Span{sweeps[maps.IPv4].spans(), sweeps[maps.IPv6].spans()}
}

func bounds(prefix netip.Prefix) (first, last maps.Key) {
	var address [16]byte
	copy(address[:], prefix.Addr().AsSlice())
	first = maps.Key{High: binary.BigEndian.Uint64(address[:]), Low: binary.BigEndian.Uint64(address[8:])}
	return first, maps.Key{
		High: first.High | ^uint64(0)>>prefix.Bits(),
		Low:  first.Low | ^uint64(0)>>max(prefix.Bits()-64, 0),
	}
}
