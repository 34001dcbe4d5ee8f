package policy

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// The values in this file may be zero on purpose, so one that has no spelling is one that is not set.

// Count is a whole number.
type Count struct {
	value int
	spelling
}

// Or returns the count if it is set, and else the default.
func (c Count) Or(unset int) int {
	if c.IsZero() {
		return unset
	}
	return c.value
}

func wholeNumber(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		value, err := strconv.Atoi(text)
		if err != nil || value < least || value > most {
			return 0, fmt.Errorf("bad number %q: write a whole number from %d to %d", text, least, most)
		}
		return value, nil
	}
}

func count(least, most int) func(string) (Count, error) {
	return func(text string) (Count, error) {
		value, err := wholeNumber(least, most)(text)
		return Count{value, spelling(strconv.Itoa(value))}, err
	}
}

// Percent is a share.
type Percent struct {
	share float64
	spelling
}

// Or returns the share, from 0 to 1, if it is set, and else the default.
func (p Percent) Or(unset float64) float64 {
	if p.IsZero() {
		return unset
	}
	return p.share
}

// A bare 0.5 could mean a half or half a percent, so the sign is required.
func parsePercent(text string) (Percent, error) {
	number, hasSign := strings.CutSuffix(text, "%")
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if inRange := value >= 0 && value <= 100; err != nil || !inRange || !hasSign && value != 0 {
		return Percent{}, fmt.Errorf("bad percentage %q: write one from 0%% to 100%%, with its sign", text)
	}
	return Percent{value / 100, spelling(strconv.FormatFloat(value, 'f', -1, 64) + "%")}, nil
}

// Duration is a length of time.
type Duration struct {
	length time.Duration
	spelling
}

// Or returns the duration if it is set, and else the default.
func (d Duration) Or(unset time.Duration) time.Duration {
	if d.IsZero() {
		return unset
	}
	return d.length
}

// ParseDuration reads a duration such as 500ms, 30s, 5min or 1h30m.
func ParseDuration(text string) (time.Duration, error) {
	length, err := time.ParseDuration(strings.ToLower(text))
	if err != nil && strings.ContainsAny(text, "0123456789") {
		length, _, err = parsePeriod(text)
	}
	if err != nil || length < time.Millisecond || length > maxPeriod {
		return 0, fmt.Errorf("bad duration %q: write one from 1ms to 31d, such as 500ms, 30s or 5m", text)
	}
	return length, nil
}

func duration(least, most time.Duration) func(string) (Duration, error) {
	return func(text string) (Duration, error) {
		length, err := ParseDuration(text)
		if err == nil && (length < least || length > most) {
			err = fmt.Errorf("%s is out of range: write a duration from %v to %v", text, least, most)
		}
		return Duration{length, spelling(strings.ToLower(strings.ReplaceAll(text, " ", "")))}, err
	}
}

// Window is a number of calls or a length of time.
type Window struct {
	Calls int
	Time  time.Duration
	spelling
}

func parseWindow(text string) (Window, error) {
	if _, err := strconv.Atoi(text); err == nil {
		calls, err := count(1, 10_000)(text)
		return Window{Calls: calls.value, spelling: calls.spelling}, err
	}
	length, err := duration(100*time.Millisecond, time.Hour)(text)
	return Window{Time: length.length, spelling: length.spelling}, err
}

// StatusRange is the HTTP statuses from First to Last, both included.
type StatusRange PortRange

func parseStatusRange(text string) (StatusRange, error) {
	span := text
	if class, isClass := strings.CutSuffix(strings.ToLower(text), "xx"); isClass {
		span = class + "00-" + class + "99"
	}
	statuses, err := parsePortRange(span)
	if err != nil || statuses.First < 400 || statuses.Last > 599 {
		return StatusRange{}, fmt.Errorf("bad status %q: write one from 400 to 599, a range such as 502-504, or 5xx", text)
	}
	return StatusRange(statuses), nil
}
