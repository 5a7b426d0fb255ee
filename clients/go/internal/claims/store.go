package claims

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
)

const (
	longestPlainName   = 200
	failuresBeforeRest = 3
	rest               = time.Second
	maxIdle            = 32
)

// spell returns a key or a value as it goes into a store key.
func spell(name string) string {
	isOdd := func(r rune) bool { return r < '!' || r > '~' }
	if len(name) > longestPlainName || strings.ContainsFunc(name, isOdd) {
		return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(name)))
	}
	return name
}

// A store asks the daemon's store, and stops asking for a while when it does not answer.
type store struct {
	settings Settings

	lock       sync.Mutex
	idle       []*connection
	failures   int
	restsUntil time.Time
	isClosed   bool
}

// ask returns one line for each request, or nil if the store is away.
//
// It takes no context, and only Timeout ends it. A cancelled call would lose the token of a claim
// that was granted, and would count against a healthy store.
func (s *store) ask(requests ...string) []string {
	if len(requests) == 0 || !s.mayAsk() {
		return nil
	}
	c, err := s.take()
	if err != nil {
		s.noteFailure(err)
		return nil
	}
	replies, err := c.exchange(requests...)
	if err != nil {
		// The rest of its reply could be taken for the answer to another request.
		c.close()
		s.noteFailure(err)
		return nil
	}
	s.noteSuccess(c)
	return replies
}

func (s *store) mayAsk() bool {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.failures < failuresBeforeRest {
		return true
	}
	if time.Now().Before(s.restsUntil) {
		return false
	}
	// This call tries it, and the others do not wait with it.
	s.restsUntil = time.Now().Add(s.settings.Timeout + rest)
	return true
}

func (s *store) take() (*connection, error) {
	s.lock.Lock()
	if last := len(s.idle) - 1; last >= 0 {
		defer s.lock.Unlock()
		c := s.idle[last]
		s.idle = s.idle[:last]
		return c, nil
	}
	s.lock.Unlock()
	return connect(s.settings)
}

func (s *store) noteSuccess(c *connection) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.failures = 0
	if s.isClosed || len(s.idle) == maxIdle {
		c.close()
	} else {
		s.idle = append(s.idle, c)
	}
}

func (s *store) noteFailure(err error) {
	s.lock.Lock()
	s.failures++
	s.restsUntil = time.Now().Add(rest)
	isFirst := s.failures == 1
	// A takeover ends every connection at once.
	s.closeIdle()
	s.lock.Unlock()
	if isFirst {
		slog.Warn("binsweep: the store is not used, so misses read the primary", "store", s.settings.Store, "error", err)
	}
}

func (s *store) close() {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.isClosed = true
	s.closeIdle()
}

// closeIdle needs the lock to be held.
func (s *store) closeIdle() {
	for _, c := range s.idle {
		c.close()
	}
	s.idle = nil
}
