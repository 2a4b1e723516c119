// Package filter picks messages by their attributes, in the language of a
// Pub/Sub subscription's filter.
package filter

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// MaxBytes is the longest filter that Pub/Sub takes. It also bounds the nesting.
const MaxBytes = 256

// Lookup returns the value of a message's attribute, and whether it has one.
type Lookup func(key string) (value string, found bool)

// Filter is a parsed filter. The zero Filter matches every message.
type Filter struct {
	matches condition
}

type condition func(Lookup) bool

// IsZero reports whether the filter was empty, and so matches every message.
func (f Filter) IsZero() bool { return f.matches == nil }

// Matches reports whether a message with these attributes passes.
func (f Filter) Matches(attributes map[string]string) bool {
	return f.IsZero() || f.matches(func(key string) (string, bool) {
		value, found := attributes[key]
		return value, found
	})
}

// MatchesLookup is Matches for attributes that are not kept in a map.
func (f Filter) MatchesLookup(attribute Lookup) bool {
	return f.IsZero() || f.matches(attribute)
}

var (
	tokenPattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\w[\w-]*|!=|\S`)
	bareKey      = regexp.MustCompile(`^\w`)
)

// Parse reads a filter. An empty text gives the zero Filter.
//
//	expression = term {"AND" term} | term {"OR" term}
//	term       = ("NOT" | "-") term | "(" expression ")" | "attributes:" key
//	           | "attributes." key ("=" | "!=") string
//	           | "hasPrefix(attributes." key "," string ")"
func Parse(text string) (Filter, error) {
	if len(text) > MaxBytes {
		return Filter{}, fmt.Errorf("it has %d bytes; the limit is %d", len(text), MaxBytes)
	}
	p := parser{tokens: tokenPattern.FindAllString(text, -1)}
	if len(p.tokens) == 0 {
		return Filter{}, nil
	}
	f := p.expression()
	if len(p.tokens) > 0 {
		p.fail("the end (AND and OR mix only with parentheses)")
	}
	if p.err != nil {
		return Filter{}, p.err
	}
	return Filter{f}, nil
}

// parser keeps its first error, and has no tokens left after it.
type parser struct {
	tokens []string
	err    error
}

func (p *parser) fail(want string) {
	if p.err == nil {
		p.err = fmt.Errorf("want %s at %q", want, strings.Join(p.tokens, " "))
	}
	p.tokens = nil
}

func (p *parser) accept(token string) bool {
	if len(p.tokens) == 0 || p.tokens[0] != token {
		return false
	}
	p.tokens = p.tokens[1:]
	return true
}

func (p *parser) expect(tokens ...string) {
	for _, token := range tokens {
		if !p.accept(token) {
			p.fail(strconv.Quote(token))
		}
	}
}

func (p *parser) expression() condition {
	first := p.term()
	for _, operator := range []string{"AND", "OR"} {
		terms := []condition{first}
		for p.accept(operator) {
			terms = append(terms, p.term())
		}
		if len(terms) == 1 {
			continue
		}
		decisive := operator == "OR"
		return func(attribute Lookup) bool {
			for _, term := range terms {
				if term(attribute) == decisive {
					return decisive
				}
			}
			return !decisive
		}
	}
	return first
}

func (p *parser) term() condition {
	switch {
	case p.accept("NOT"), p.accept("-"):
		negated := p.term()
		return func(attribute Lookup) bool { return !negated(attribute) }
	case p.accept("("):
		inner := p.expression()
		p.expect(")")
		return inner
	case p.accept("hasPrefix"):
		p.expect("(", "attributes", ".")
		key := p.key()
		p.expect(",")
		prefix := p.quoted()
		p.expect(")")
		return func(attribute Lookup) bool {
			value, found := attribute(key)
			return found && strings.HasPrefix(value, prefix)
		}
	}
	p.expect("attributes")
	if p.accept(":") {
		key := p.key()
		return func(attribute Lookup) bool {
			_, found := attribute(key)
			return found
		}
	}
	p.expect(".")
	key := p.key()
	equal := !p.accept("!=")
	if equal {
		p.expect("=")
	}
	want := p.quoted()
	return func(attribute Lookup) bool {
		value, found := attribute(key)
		return (found && value == want) == equal
	}
}

func (p *parser) key() string {
	if len(p.tokens) == 0 || !bareKey.MatchString(p.tokens[0]) {
		return p.quoted()
	}
	key := p.tokens[0]
	p.tokens = p.tokens[1:]
	return key
}

func (p *parser) quoted() string {
	if len(p.tokens) > 0 {
		if text, err := strconv.Unquote(p.tokens[0]); err == nil {
			p.tokens = p.tokens[1:]
			return text
		}
	}
	p.fail("a string in double quotes")
	return ""
}
