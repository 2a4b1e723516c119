package broker

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// filter reports whether a subscription wants a message.
type filter func(message) bool

var (
	filterToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\w[\w-]*|!=|\S`)
	bareKey     = regexp.MustCompile(`^\w`)
)

// parseFilter compiles the service's filter language. The empty filter is nil.
//
//	expression = term {"AND" term} | term {"OR" term}
//	term       = ("NOT" | "-") term | "(" expression ")" | "attributes:" key
//	           | "attributes." key ("=" | "!=") string
//	           | "hasPrefix(attributes." key "," string ")"
func parseFilter(text string) (filter, error) {
	if len(text) > maxFilterBytes {
		return nil, fmt.Errorf("it has %d bytes; the limit is %d", len(text), maxFilterBytes)
	}
	p := filterParser{tokens: filterToken.FindAllString(text, -1)}
	if len(p.tokens) == 0 {
		return nil, nil
	}
	f := p.expression()
	if len(p.tokens) > 0 {
		p.fail("the end (AND and OR mix only with parentheses)")
	}
	return f, p.err
}

// filterParser keeps its first error, and has no tokens left after it.
type filterParser struct {
	tokens []string
	err    error
}

func (p *filterParser) fail(want string) {
	if p.err == nil {
		p.err = fmt.Errorf("want %s at %q", want, strings.Join(p.tokens, " "))
	}
	p.tokens = nil
}

func (p *filterParser) accept(token string) bool {
	if len(p.tokens) == 0 || p.tokens[0] != token {
		return false
	}
	p.tokens = p.tokens[1:]
	return true
}

func (p *filterParser) expect(tokens ...string) {
	for _, token := range tokens {
		if !p.accept(token) {
			p.fail(strconv.Quote(token))
		}
	}
}

func (p *filterParser) expression() filter {
	first := p.term()
	for _, operator := range []string{"AND", "OR"} {
		terms := []filter{first}
		for p.accept(operator) {
			terms = append(terms, p.term())
		}
		if len(terms) == 1 {
			continue
		}
		decisive := operator == "OR"
		return func(m message) bool {
			for _, term := range terms {
				if term(m) == decisive {
					return decisive
				}
			}
			return !decisive
		}
	}
	return first
}

func (p *filterParser) term() filter {
	switch {
	case p.accept("NOT"), p.accept("-"):
		negated := p.term()
		return func(m message) bool { return !negated(m) }
	case p.accept("("):
		inner := p.expression()
		p.expect(")")
		return inner
	case p.accept("hasPrefix"):
		p.expect("(", "attributes", ".")
		key := p.key()
		p.expect(",")
		prefix := []byte(p.quoted())
		p.expect(")")
		return func(m message) bool {
			value, found := m.attribute(key)
			return found && bytes.HasPrefix(value, prefix)
		}
	}
	p.expect("attributes")
	if p.accept(":") {
		key := p.key()
		return func(m message) bool {
			_, found := m.attribute(key)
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
	return func(m message) bool {
		value, found := m.attribute(key)
		return (found && string(value) == want) == equal
	}
}

func (p *filterParser) key() string {
	if len(p.tokens) == 0 || !bareKey.MatchString(p.tokens[0]) {
		return p.quoted()
	}
	key := p.tokens[0]
	p.tokens = p.tokens[1:]
	return key
}

func (p *filterParser) quoted() string {
	if len(p.tokens) > 0 {
		if text, err := strconv.Unquote(p.tokens[0]); err == nil {
			p.tokens = p.tokens[1:]
			return text
		}
	}
	p.fail("a string in double quotes")
	return ""
}
