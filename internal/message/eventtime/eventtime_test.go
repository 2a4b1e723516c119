package eventtime

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

var (
	newYear = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

	// certain maps each form to the milliseconds after newYear that it stands for.
	certain = map[string]int{
		"1767225600250": 250, "1767225600250.0": 250, "1767225600250000": 250, "1767225600250000000": 250,
		"2026-01-01T00:00:00Z": 0, "2026-01-01T01:00:00.25+01:00": 250, "2026-01-01t00:00:00z": 0,
		"2026-01-01T00:00Z": 0, "2026-01-01T01:00+01:00[Europe/Paris]": 0, "2025-12-31T19:00:00.250-0500": 250,
		"2026-01-01 00:00:00.250000+00:00": 250, "2026-01-01 02:00:00+02": 0, "2026-01-01 05:30:00+05:30": 0,
		"2026-01-01 00:00:00.25 UTC": 250, "2026-01-01 01:00:00 +0100": 0, "2026-01-01 00:00:00.2500000 +00:00": 250,
		"2026-01-01 01:00:00.25 +0100 CET m=+0.000012": 250, "2026-01-01 04:00:00 +0400 +04": 0, "2026-01-01T00:00:00,25+00:00": 250,
		"20260101T000000Z": 0, "Thu, 01 Jan 2026 00:00:00 GMT": 0, "Wed, 31 Dec 2025 19:00:00 -0500": 0,
		"Thu Jan 01 2026 01:00:00 GMT+0100 (Central European Standard Time)": 0, "Thu Jan 01 00:00:00 UTC 2026": 0,
		` "2026-01-01T00:00:00Z"` + "\r\n": 0,
	}
	doubtful = map[string]int{
		"1767225600": 0, "1767225600.25": 250, "2026-01-01T00:00:00.25": 250, "2026-01-01 00:00:00": 0, "2026-01-01": 0, "2026/01/01 00:00:00": 0,
	}
	unusable = []string{
		"", "now", "0", "86400000", "20260101", "202601010000", "-1767225600000", "1.7e12", "99999999999999999999", "01/02/2026",
		"2026-01-01 00:00:00 CST", "Thu Jan 01 00:00:00 EST 2026", "2026-02-30T00:00:00Z", "0001-01-01T00:00:00Z", "2026-01-01T00:00:00Z and more", "\xff",
		"2026-01-01T01:00[Europe/Paris]", "2026-01-01 00:00:00 (PST)", "2026-01-01[Asia/Tokyo]",
	}
)

func TestParse(t *testing.T) {
	for wantDoubt, forms := range map[bool]map[string]int{false: certain, true: doubtful} {
		for text, millis := range forms {
			got, assumed, err := Parse(text)
			if err != nil || !got.Equal(newYear.Add(time.Duration(millis)*time.Millisecond)) || (assumed != "") != wantDoubt {
				t.Errorf("%q: got %v, %q, %v", text, got, assumed, err)
			}
		}
	}
	for _, text := range unusable {
		if got, _, err := Parse(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range certain {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, _, err := Parse(text)
		if err != nil || got.Year() > 9999 {
			return
		}
		if again, assumed, err := Parse(got.Format(time.RFC3339Nano)); err != nil || assumed != "" || !again.Equal(got) {
			t.Errorf("%q gave %v, and that gave %v, %v", text, got, again, err)
		}
	})
}

func TestAnUnusableAttributeFallsBackOrFails(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	lenient, strict := Stamper{Subscription: "s", Attribute: "ts"}, Stamper{Subscription: "s", Attribute: "ts", Strict: true}
	before := metrics.Value(metrics.ForSource("s").TimestampFallbacks)
	for _, attributes := range []map[string]string{nil, {"ts": "soon\x1b"}, {"ts": "2026-01-01T00:10:01Z"}} {
		m := connector.Message{Attributes: attributes, PublishTime: newYear}
		if _, err := lenient.Stamp(&m); err != nil || !m.EventTime.Equal(newYear) {
			t.Errorf("%v: got %v, %v", attributes, m.EventTime, err)
		}
		if _, err := strict.Stamp(&m); !errs.IsPermanent(err) || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%v: strictly, got %v", attributes, err)
		}
	}
	if got := metrics.Value(metrics.ForSource("s").TimestampFallbacks) - before; got != 3 || strings.Count(log.String(), "\n") != 1 {
		t.Errorf("counted %v, and logged %s", got, &log)
	}
}
