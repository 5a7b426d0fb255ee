package claims

import (
	"context"
	"log/slog"
	"maps"
	"sync"
)

// A scope with this many keys begins to forget those that are settled.
const firstSweep = 10_000

// A Scope holds a request's misses. It joins each read to the write after it, and steers the
// queries between them. The request's goroutines all share it.
type Scope struct {
	parent *Scope

	lock sync.Mutex
	// The map is nil until the first miss, and again after the end.
	loads map[place]*load
	// The loads that may still need the primary.
	onPrimary []*load
	sweepAt   int
	hasEnded  bool
}

type place struct {
	client *Client
	key    string
}

// A load is what a scope knows of one key. It stays after its fill, so that a second fill does not
// pass for a write.
type load struct {
	miss *Miss
	// While the load is open, it is the scope that must end the miss.
	isOpen bool
	// How many times the application was told of a miss, and has not written the key since.
	readers int
}

type (
	scopeKey   struct{}
	primaryKey struct{}
	bypassKey  struct{}
)

// NewScope returns a context with a scope, and the function that gives back its unfilled misses.
func NewScope(ctx context.Context) (context.Context, func()) {
	s := &Scope{parent: ScopeOf(ctx), sweepAt: firstSweep}
	return context.WithValue(ctx, scopeKey{}, s), func() { s.end(ctx) }
}

// ScopeOf returns nil if the context has no scope, or one that has ended.
func ScopeOf(ctx context.Context) *Scope {
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	if s == nil {
		return nil
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.hasEnded {
		return nil
	}
	return s
}

// WithPrimary returns a context whose queries go to the primary.
func WithPrimary(ctx context.Context) context.Context {
	return context.WithValue(ctx, primaryKey{}, true)
}

// NeedsPrimary reports whether a marked key is being loaded under this context.
func NeedsPrimary(ctx context.Context) bool {
	for s := ScopeOf(ctx); s != nil; s = s.parent {
		if s.needsPrimary() {
			return true
		}
	}
	return ctx.Value(primaryKey{}) != nil
}

// Bypass returns a context whose commands a hook leaves alone, since their caller holds the claim.
func Bypass(ctx context.Context) context.Context {
	return context.WithValue(ctx, bypassKey{}, true)
}

// IsBypassed reports whether the context comes from Bypass.
func IsBypassed(ctx context.Context) bool {
	return ctx.Value(bypassKey{}) != nil
}

// Join reports whether the key has an open miss, which the caller then shares. A second miss must
// keep the first one's claim, since the load may have come between them.
func (s *Scope) Join(client *Client, key string) bool {
	s, l := s.lockLoad(place{client, key})
	defer s.lock.Unlock()
	if l == nil || !l.isOpen || l.miss.hasExpired() {
		return false
	}
	l.readers++
	return true
}

// Add hands a miss to the scope.
func (s *Scope) Add(ctx context.Context, client *Client, miss *Miss) {
	if spare := s.add(place{client, miss.key}, miss); spare != nil {
		client.GiveBack(ctx, spare)
	}
}

// add returns the miss that the scope has no use for, if there is one.
func (s *Scope) add(at place, miss *Miss) (spare *Miss) {
	s, l := s.lockLoad(at)
	defer s.lock.Unlock()
	if s.hasEnded {
		return miss
	}
	if l == nil {
		l = s.newLoad(at)
	}
	l.readers++
	if l.isOpen && !l.miss.hasExpired() {
		// Another goroutine has missed the key at the same time. If it is the one without the
		// claim, the claim goes back unused.
		return miss
	}
	if l.isOpen {
		spare = l.miss
	}
	// A write could be that of an earlier reader, whose load began before this claim.
	miss.mayFill = miss.mayFill && l.readers == 1
	l.miss, l.isOpen = miss, true
	if miss.NeedsPrimary {
		s.onPrimary = append(s.onPrimary, l)
	}
	return spare
}

// Take is called before a key is written. If it returns a miss, the write is that miss's fill.
func (s *Scope) Take(client *Client, key string) (*Miss, Permit) {
	if s == nil {
		return nil, client.unscoped()
	}
	s, l := s.lockLoad(place{client, key})
	defer s.lock.Unlock()
	switch {
	case s.hasEnded:
		return nil, client.unscoped()
	case l == nil:
		return nil, Full
	}
	l.readers = max(l.readers-1, 0)
	if !l.isOpen {
		// It may be a newer value, or an old one that has been refused once already.
		return nil, Erase
	}
	l.isOpen = false
	return l.miss, l.miss.Permit()
}

// Drop gives back the key's open miss, so that the next one asks the store afresh.
func (s *Scope) Drop(ctx context.Context, client *Client, key string) {
	s, l := s.lockLoad(place{client, key})
	var open []*Miss
	if l != nil && l.isOpen {
		open, l.isOpen = []*Miss{l.miss}, false
	}
	s.lock.Unlock()
	client.GiveBack(ctx, open...)
}

// unscoped is the permit of a write with no scope, which cannot be told from an unclaimed fill.
func (c *Client) unscoped() Permit {
	c.unscopedWarning.Do(func() {
		slog.Warn("binsweep: a listed key was set outside a scope, and got a short TTL: " +
			"for the full TTL, wrap the job in binsweep.Scope or the handler in binsweep.Middleware")
	})
	return Short
}

// lockLoad returns the key's load and the nearest scope that has it, or else no load and this
// scope. The caller unlocks the scope that is returned.
func (s *Scope) lockLoad(at place) (*Scope, *load) {
	for each := s; each != nil; each = each.parent {
		each.lock.Lock()
		if l := each.loads[at]; l != nil {
			return each, l
		}
		each.lock.Unlock()
	}
	s.lock.Lock()
	return s, s.loads[at]
}

// newLoad needs the lock to be held.
func (s *Scope) newLoad(at place) *load {
	if s.loads == nil {
		s.loads = map[place]*load{}
	}
	if len(s.loads) >= s.sweepAt {
		maps.DeleteFunc(s.loads, func(_ place, l *load) bool { return l.readers == 0 && l.miss.hasExpired() })
		s.sweepAt = max(2*len(s.loads), firstSweep)
	}
	s.loads[at] = &load{}
	return s.loads[at]
}

func (s *Scope) needsPrimary() bool {
	s.lock.Lock()
	defer s.lock.Unlock()
	for ; len(s.onPrimary) > 0; s.onPrimary = s.onPrimary[1:] {
		if l := s.onPrimary[0]; l.readers > 0 && l.miss.NeedsPrimary && !l.miss.hasExpired() {
			return true
		}
	}
	return false
}

func (s *Scope) end(ctx context.Context) {
	s.lock.Lock()
	loads := s.loads
	s.loads, s.onPrimary, s.hasEnded = nil, nil, true
	s.lock.Unlock()
	open := map[*Client][]*Miss{}
	for at, l := range loads {
		if l.isOpen {
			open[at.client] = append(open[at.client], l.miss)
		}
	}
	for client, misses := range open {
		client.GiveBack(ctx, misses...)
	}
}
