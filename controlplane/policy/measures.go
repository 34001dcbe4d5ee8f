package policy

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"xdplimit/breaker"
)

// Optional is a value that may be zero on purpose, so one that has no spelling is one that is not set.
type Optional[T int | float64 | time.Duration] struct {
	value T
	spelling
}

// Or returns the value if it is set, and else the default.
func (o Optional[T]) Or(unset T) T {
	if o.IsZero() {
		return unset
	}
	return o.value
}

// Count is a whole number.
type Count = Optional[int]

// Percent is a share, held as a number from 0 to 1.
type Percent = Optional[float64]

// Duration is a length of time.
type Duration = Optional[time.Duration]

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

// A bare 0.5 could mean a half or half a percent, so the sign is required.
func parsePercent(text string) (Percent, error) {
	number, hasSign := strings.CutSuffix(text, "%")
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if inRange := value >= 0 && value <= 100; err != nil || !inRange || !hasSign && value != 0 {
		return Percent{}, fmt.Errorf("bad percentage %q: write one from 0%% to 100%%, with its sign", text)
	}
	return Percent{value / 100, spelling(strconv.FormatFloat(value, 'f', -1, 64) + "%")}, nil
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
		calls, err := count(1, breaker.MaxWindowCalls)(text)
		return Window{Calls: calls.value, spelling: calls.spelling}, err
	}
	length, err := duration(100*time.Millisecond, time.Hour)(text)
	return Window{Time: length.value, spelling: length.spelling}, err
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
