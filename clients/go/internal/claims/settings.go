package claims

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"
)

const (
	longestClaim = 600 * time.Second
	// The store and Memcached take a longer TTL for a Unix time.
	longestTTL = 30 * 24 * time.Hour
)

// Settings says where the store is, and what a miss may cost. A zero field takes its default.
type Settings struct {
	// Store is the HOST:PORT of the daemon's store. The default is 127.0.0.1:11311.
	Store string
	// Username and Password are the store's login, if it has one.
	Username, Password string
	// Timeout limits each call to the store. The default is 250 ms.
	Timeout time.Duration
	// ClaimTTL is the life of a claim. A load that takes over nine tenths of it is not cached.
	// The default is 30 s.
	ClaimTTL time.Duration
	// MaxWait is how long a reader waits for another's fill. The default is 1 s, and a negative
	// value means no wait.
	MaxWait time.Duration
	// UnclaimedTTL is the longest TTL of a fill that has no claim. The default is 5 s.
	UnclaimedTTL time.Duration
	// MaxPrimaryReads caps the loads that read the primary at one time. The default is 32.
	MaxPrimaryReads int
	// MarkTTL is how long Written marks a key. The default is 10 s.
	MarkTTL time.Duration
}

func (s Settings) withDefaults() Settings {
	s.Store = cmp.Or(s.Store, "127.0.0.1:11311")
	s.Timeout = cmp.Or(s.Timeout, 250*time.Millisecond)
	s.ClaimTTL = cmp.Or(s.ClaimTTL, 30*time.Second)
	s.MaxWait = cmp.Or(s.MaxWait, time.Second)
	s.UnclaimedTTL = cmp.Or(s.UnclaimedTTL, 5*time.Second)
	s.MaxPrimaryReads = cmp.Or(s.MaxPrimaryReads, 32)
	s.MarkTTL = cmp.Or(s.MarkTTL, 10*time.Second)
	return s
}

func (s Settings) check() error {
	host, port, _ := net.SplitHostPort(s.Store)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" {
		return errors.New("binsweep: Store must be HOST:PORT, such as binsweep:11311")
	}
	switch {
	case (s.Username == "") != (s.Password == ""):
		return errors.New("binsweep: Username and Password go together: set both, or neither")
	case s.Timeout < time.Millisecond:
		return errors.New("binsweep: Timeout must be at least 1ms, such as 250 * time.Millisecond")
	case s.MaxPrimaryReads < 1:
		return errors.New("binsweep: MaxPrimaryReads must be at least 1")
	}
	return errors.Join(
		checkTTL("ClaimTTL", s.ClaimTTL, longestClaim),
		checkTTL("UnclaimedTTL", s.UnclaimedTTL, longestTTL),
		checkTTL("MarkTTL", s.MarkTTL, longestTTL),
	)
}

func checkTTL(name string, ttl, longest time.Duration) error {
	if ttl < time.Second || ttl > longest || ttl%time.Second != 0 {
		return fmt.Errorf("binsweep: %s is %v, and must be whole seconds from 1s to %v, such as 10 * time.Second", name, ttl, longest)
	}
	return nil
}
