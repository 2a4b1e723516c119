package shapes

import (
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// decks have what a seed chooses from. A choice that is listed twice comes twice as often.
var decks = map[string][]string{
	"form":     {"fixed", "fixed", "fixed", "sliding", "sliding", "two writes", "two writes", "second grouping", "join", "no grouping"},
	"grouping": {"group", "combine", "cogroup"},
	"trigger":  {"default", "early by count", "early by clock", "late by count", "default, accumulating", "early by count, accumulating"},
	"lateness": {"0s", "0s", "3s", "10s"},
	"writer":   {"sink", "sink", "own", "own behind a shuffle"},
	"step":     {"none", "map", "reshuffle", "flatten", "shift", "state", "timer", "held timer", "clock timer"},
	"extra":    {"none", "copies", "two sources", "slow write", "fire at a stop"},
	"restart":  {"kill", "kill before the acks", "kill before the answer", "stop"},
	"fault":    slices.Sorted(maps.Keys(faults)),
	"traffic":  {"on time", "stragglers", "stragglers", "stragglers"},
}

// plan is a trial that follows from a seed alone.
type plan struct {
	shape  shape
	age    age
	faults []string
	// cards has what was dealt and used, as "deck: choice".
	cards  []string
	seed   int
	random *rand.Rand
}

// deal takes the first choice that fits from a deck. Successive seeds go through
// one shuffle of it, so a few of them have every choice.
func (p *plan) deal(deck string, unfit ...string) string {
	name := fnv.New64a()
	name.Write([]byte(deck))
	choices := slices.Clone(decks[deck])
	rand.New(rand.NewPCG(uint64(p.seed/len(choices)), name.Sum64()+shuffle)).Shuffle(len(choices), func(i, j int) { choices[i], choices[j] = choices[j], choices[i] })
	for i := p.seed; ; i++ {
		if choice := choices[i%len(choices)]; !slices.Contains(unfit, choice) {
			p.cards = append(p.cards, deck+": "+choice)
			return choice
		}
	}
}

// shuffle is chosen so that the slice has every card, though some do not fit together.
const shuffle = 236

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func newPlan(seed int) *plan {
	p := &plan{seed: seed, shape: plain(), age: onTime, random: rand.New(rand.NewPCG(uint64(seed), 1))}
	p.dealWindows()
	p.dealSteps()
	p.dealFaults()
	return p
}

func (p *plan) dealWindows() {
	sh, one := &p.shape, pick(p.random, fixed(1), fixed(2), fixed(4))
	form := p.deal("form")
	switch form {
	case "no grouping":
		return
	case "sliding":
		sh.Writes = []write{{pick(p.random, sliding(1, 3), sliding(2, 4))}}
	case "two writes":
		sh.Writes = []write{{fixed(2)}, {fixed(6)}}
	case "second grouping":
		sh.Writes = []write{{pick(p.random, fixed(1), fixed(2), sliding(1, 3)), pick(p.random, fixed(4), sliding(2, 4))}}
	default:
		sh.Writes = []write{{one}}
	}
	sh.Writer = p.deal("writer")
	if form == "join" {
		sh.Grouping, sh.Sources, sh.WatermarkDelay = "join", 2, safeDelay
		return
	}
	if sh.Grouping = p.deal("grouping"); form != "second grouping" {
		sh.Trigger = p.deal("trigger")
		sh.Lateness, _ = time.ParseDuration(p.deal("lateness"))
	}
}

func (p *plan) dealSteps() {
	sh := &p.shape
	if name := p.deal("step"); name != "none" {
		sh.Steps = []string{name}
	}
	if p.random.IntN(3) == 0 || len(sh.Writes) == 0 {
		sh.Steps = append(sh.Steps, pick(p.random, "reshuffle", "flatten", "shift"))
	}
	var unfit []string
	switch {
	case len(sh.Writes) == 0:
		unfit = []string{"copies", "slow write", "fire at a stop"}
	case sh.Grouping == "join": // A stop could fire a window between the two of a pair.
		unfit = []string{"two sources", "fire at a stop"}
	}
	switch p.deal("extra", unfit...) {
	case "copies":
		sh.Copies = true
	case "two sources":
		sh.Sources = 2
	case "slow write":
		sh.SlowWrite = 40 * time.Millisecond
	case "fire at a stop":
		sh.FireAtStop = true
	}
}

func (p *plan) dealFaults() {
	sh := &p.shape
	var unfit []string
	if sh.Writer != "sink" || len(sh.Writes) == 0 {
		unfit = append(unfit, "kill before the answer")
	}
	// A lease that ends closes windows early. That makes events late, which parts pairs.
	if sh.Grouping == "join" || sh.Lateness > 3*time.Second {
		unfit = append(unfit, "silence past MaxLease")
	}
	if sh.Grouping == "join" {
		unfit = append(unfit, "backfill")
	} else if p.deal("traffic") == "stragglers" {
		p.age = withStragglers
	}
	p.faults = []string{p.deal("restart", unfit...), p.deal("fault", unfit...)}
	if p.seed >= slice {
		p.faults = append(p.faults, pick(p.random, slices.DeleteFunc(slices.Clone(decks["fault"]), func(name string) bool { return slices.Contains(unfit, name) })...))
	}
	p.random.Shuffle(len(p.faults), func(i, j int) { p.faults[i], p.faults[j] = p.faults[j], p.faults[i] })
	if slices.Contains(p.faults, "silence past MaxLease") {
		sh.MaxLease = shortLease
	}
}

func (p *plan) run(t *testing.T) {
	tr := newTrial(t, p.seed, p.shape)
	tr.note("replay: go test ./integration/shapes -run 'Random/^%d$' -first-seed %[1]d", p.seed)
	tr.begin(p.age)
	for _, name := range p.faults {
		tr.flow(between(0, 3*time.Second)(p.random))
		tr.inflict(name)
		// A kill or a stop may find the job still recovering.
		if name != "backfill" && p.random.IntN(3) > 0 {
			tr.awaitAcks()
		}
	}
	tr.flow(3 * time.Second)
	tr.finish()
	tr.wantTrueTable()
}

func TestTheSliceHasEveryShapeAndFault(t *testing.T) {
	wanted := map[string]bool{
		"a join through a kill": true, "discarding early panes through a kill": true,
		"accumulating panes with lateness": true, "accumulating panes without lateness": true,
	}
	for deck, choices := range decks {
		for _, choice := range choices {
			wanted[deck+": "+choice] = true
		}
	}
	for seed := range slice {
		p := newPlan(seed)
		sh, killed := p.shape, slices.Contains(p.faults, "kill before the acks")
		if len(sh.Writes) == 0 {
			p.cards = p.cards[:1] // It has no table, so only its form counts.
		}
		for _, card := range p.cards {
			delete(wanted, card)
		}
		for mix, has := range map[string]bool{
			"a join through a kill":                 killed && sh.Grouping == "join",
			"discarding early panes through a kill": killed && strings.HasPrefix(sh.Trigger, "early") && !sh.accumulates(),
			"accumulating panes with lateness":      sh.accumulates() && sh.Lateness > 0,
			"accumulating panes without lateness":   sh.accumulates() && sh.Lateness == 0,
		} {
			if has {
				delete(wanted, mix)
			}
		}
	}
	if len(wanted) > 0 {
		t.Errorf("the slice lacks %q: try other values of shuffle", slices.Sorted(maps.Keys(wanted)))
	}
}
