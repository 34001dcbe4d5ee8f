package maps

import (
	"math/bits"

	"xdplimit/bpf"
)

const termCount = bpf.KernelTermTERMS

// selectivity is how well one term tells rules apart.
type selectivity struct {
	// indifferent is the rules that accept every value of the term.
	indifferent RuleSet
	// most is the most other rules that accept any one value.
	most int
}

// chooseTerms turns on the terms that tell rules apart, and picks the leads among them.
func (e *encoder) chooseTerms() {
	var terms [termCount]selectivity
	for t := range termCount {
		s := selectivity{indifferent: e.all}
		e.eachSet(t, func(rules *RuleSet) { s.indifferent = s.indifferent.Intersect(*rules) })
		e.eachSet(t, func(rules *RuleSet) { s.most = max(s.most, rules.without(s.indifferent).size()) })
		terms[t] = s
		e.config.RowTerms |= uint32(flag(s.indifferent != e.all)) << t
		e.config.MaxSteps = min(e.config.MaxSteps, uint32(s.most+s.indifferent.size()))
	}

	// The fewest leads that will do, and of those the ones that leave the fewest candidates.
	for count := 1; count <= int(termCount) && e.config.LeadTerms == 0; count++ {
		fewest := int(bpf.KernelBoundsINLINE_STEPS) + 1
		for leads := range uint32(1) << termCount {
			if bits.OnesCount32(leads) != count || leads&^e.config.RowTerms != 0 {
				continue
			}
			if listed, candidates, usable := e.planLeads(leads, terms); usable && candidates < fewest {
				e.listed, e.config.LeadTerms, e.config.MaxSteps, fewest = listed, leads, uint32(candidates), candidates
			}
		}
	}
	e.config.RowTerms &^= e.config.LeadTerms
}

// planLeads lists each rule under the lead that it cares about, or else under the last one.
// A rule may care about only one, since a lead has no row to check the others' candidates against.
func (e *encoder) planLeads(leads uint32, terms [termCount]selectivity) (listed [termCount]RuleSet, candidates int, usable bool) {
	unlisted := e.all
	for t, s := range terms {
		if leads&(1<<t) == 0 {
			continue
		}
		listed[t] = e.all.without(s.indifferent)
		if listed[t].without(unlisted) != (RuleSet{}) {
			return listed, 0, false
		}
		if leads>>t == 1 {
			listed[t] = unlisted
		}
		unlisted, candidates = unlisted.Intersect(s.indifferent), candidates+s.most
	}
	return listed, candidates + unlisted.size(), true
}

// eachSet visits the rules that accept each value of the term.
func (e *encoder) eachSet(t term, visit func(*RuleSet)) {
	switch t {
	case termKind:
		for i := range e.Kinds {
			visit(&e.Kinds[i])
		}
	case termInterface:
		for _, attached := range e.allInterfaces() {
			visit(&attached.Rules)
		}
	default:
		lists := map[term][][]Span{
			termPort: {e.Ports}, termSourcePort: {e.SourcePorts}, termSource: e.Sources[:], termDestination: e.Destinations[:],
		}
		for _, spans := range lists[t] {
			for i := range spans {
				visit(&spans[i].Rules)
			}
		}
	}
}
