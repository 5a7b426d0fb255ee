package claims

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// A Deleter is the cache that a miss is filled in.
type Deleter interface {
	Delete(ctx context.Context, key string) error
}

// A Query is what the store is asked about a missing key.
type Query struct {
	Key string
	// A mark on one of these keys sends the load to the primary too.
	DependsOn []string
	// Filter names a Bloom filter to ask about Value, or is empty.
	Filter, Value string
}

// A Permit says what may be done with a value that is about to be cached.
type Permit int

const (
	// Refused means that the value must not be stored.
	Refused Permit = iota
	// Erase means that the value must not be stored, and that the key must be deleted.
	Erase
	// Short means that no claim protects the value, so UnclaimedTTL limits its TTL.
	Short
	// Full means that the value is stored as the application asks.
	Full
)

// A Miss is one load of one key. Whoever holds it calls either Fill or GiveBack, once.
type Miss struct {
	NeedsPrimary bool
	// IsAbsent is set when a Bloom filter says that there is no such row.
	IsAbsent bool

	key   string
	cache Deleter
	// The token is empty if the store has granted no claim.
	token    string
	loadEnds time.Time
	mayFill  bool
	// Another reader has the claim, and has not had it for long.
	isWorthWaiting bool
	// That reader's token, which is 0 if it has just finished.
	rival uint64
}

// Permit says whether what the miss has loaded may be cached now.
func (m *Miss) Permit() Permit {
	switch {
	case !m.mayFill || m.hasExpired():
		return Refused
	case m.token == "":
		return Short
	}
	return Full
}

func (m *Miss) hasExpired() bool {
	return !time.Now().Before(m.loadEnds)
}

func claimKey(key string) string {
	return "binsweep:claim:" + spell(key)
}

// requests are in the order that read expects. The claim must come before the marks.
func (q Query) requests(settings Settings) []string {
	claim, value, filter := claimKey(q.Key), "1", "mn"
	if spell(q.Key) != q.Key {
		// A purge cannot tell the key from its digest.
		value = q.Key
	}
	if q.Filter != "" {
		filter = "mg absent:" + spell(q.Filter) + ":" + spell(q.Value)
	}
	requests := []string{
		fmt.Sprintf("ms %s %d ME T%d c\r\n%s", claim, len(value), settings.ClaimTTL/time.Second, value),
		"mg " + claim + " t c",
		filter,
		"mg mark:" + spell(q.Key),
	}
	for _, key := range q.DependsOn {
		requests = append(requests, "mg mark:"+spell(key))
	}
	return requests
}

// read takes in the store's replies to the requests of the miss's query.
func (m *Miss) read(replies []string, settings Settings) {
	claimed, held, absent, marks := replies[0], replies[1], replies[2], replies[3:]
	m.NeedsPrimary = false
	for _, mark := range marks {
		m.NeedsPrimary = m.NeedsPrimary || mark != "EN"
	}
	m.IsAbsent = absent == "HD" && !m.NeedsPrimary
	if token, ok := strings.CutPrefix(claimed, "HD c"); ok {
		m.token = token
	} else if strings.HasPrefix(claimed, "NS") {
		// A holder that has died must not make every reader wait until its claim ends.
		var left int
		_, err := fmt.Sscanf(held, "HD t%d c%d", &left, &m.rival)
		m.isWorthWaiting = err != nil || settings.ClaimTTL-time.Duration(left)*time.Second < settings.MaxWait
		m.mayFill = false
	}
}
