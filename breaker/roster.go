package breaker

import (
	"slices"
	"strings"
)

// roster is a set of breakers, sorted by name so that equal inputs give equal transitions.
type roster []*Breaker

func (r *roster) set(b *Breaker, member bool) {
	index, found := slices.BinarySearchFunc(*r, b.name, func(other *Breaker, name string) int {
		return strings.Compare(other.name, name)
	})
	switch {
	case member && !found:
		*r = slices.Insert(*r, index, b)
	case found && !member:
		*r = slices.Delete(*r, index, index+1)
	}
}

// where returns a copy, so the caller may change the roster as it goes.
func (r roster) where(wanted func(*Breaker) bool) []*Breaker {
	var chosen []*Breaker
	for _, b := range r {
		if wanted(b) {
			chosen = append(chosen, b)
		}
	}
	return chosen
}
