// Package claims is the life of a miss: claim and ask, load, fill, and confirm. GetOrLoad and the
// go-redis hook share it, and docs/claims.md has the reasons for its steps.
package claims

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

const firstPause, longestPause = 2 * time.Millisecond, 50 * time.Millisecond

// A key that this many holders have left empty may have no row, and its readers must not queue up.
const maxRivals = 2

// A Client takes and ends claims for any number of goroutines.
type Client struct {
	Settings Settings

	store           store
	unscopedWarning sync.Once

	lock sync.Mutex
	// The misses that count towards MaxPrimaryReads.
	onPrimary map[*Miss]bool
}

// New checks the settings. It connects only when there is a miss.
func New(settings Settings) (*Client, error) {
	settings = settings.withDefaults()
	if err := settings.check(); err != nil {
		return nil, err
	}
	return &Client{Settings: settings, store: store{settings: settings}, onPrimary: map[*Miss]bool{}}, nil
}

// Close closes the connections to the store.
func (c *Client) Close() {
	c.store.close()
}

// Begin follows a miss. It returns no Miss if look fails, or finds that another reader has filled the key.
func (c *Client) Begin(ctx context.Context, cache Deleter, query Query, look func() (bool, error)) (*Miss, error) {
	givesUp := time.Now().Add(c.Settings.MaxWait)
	rivals := map[uint64]bool{}
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		miss := c.claim(cache, query)[0]
		if miss.token != "" {
			return c.lookUnderClaim(ctx, miss, look)
		}
		rivals[miss.rival] = true
		if !miss.isWorthWaiting || miss.IsAbsent || len(rivals) > maxRivals || time.Now().After(givesUp) {
			c.admit(miss)
			return miss, nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
			if isFilled, err := look(); isFilled || err != nil {
				return nil, err
			}
		}
	}
	return nil, ctx.Err()
}

// lookUnderClaim spares a load if the last holder has filled the key just before this claim.
func (c *Client) lookUnderClaim(ctx context.Context, miss *Miss, look func() (bool, error)) (kept *Miss, err error) {
	defer func() {
		if kept == nil {
			c.GiveBack(ctx, miss)
		}
	}()
	if isFilled, err := look(); isFilled || err != nil {
		return nil, err
	}
	c.admit(miss)
	return miss, nil
}

// BeginAll follows the misses of keys that are read together. It waits for no other reader, since
// two with half of the keys each would both wait.
func (c *Client) BeginAll(cache Deleter, keys []string) []*Miss {
	queries := make([]Query, len(keys))
	for i, key := range keys {
		queries[i].Key = key
	}
	misses := c.claim(cache, queries...)
	c.admit(misses...)
	return misses
}

// Failed returns a miss that may not fill, for a key whose read has failed. Many applications take
// any error for a miss, and go on to load and cache the key.
func Failed(key string) *Miss {
	return &Miss{key: key}
}

func (c *Client) claim(cache Deleter, queries ...Query) []*Miss {
	// The last tenth of a claim's time is left for the fill to land.
	loadEnds := time.Now().Add(c.Settings.ClaimTTL * 9 / 10)
	misses, requests := make([]*Miss, len(queries)), make([][]string, len(queries))
	for i, query := range queries {
		misses[i] = &Miss{NeedsPrimary: true, key: query.Key, cache: cache, loadEnds: loadEnds, mayFill: true}
		requests[i] = query.requests(c.Settings)
	}
	if replies := c.store.ask(slices.Concat(requests...)...); replies != nil {
		for i, miss := range misses {
			miss.read(replies[:len(requests[i])], c.Settings)
			replies = replies[len(requests[i]):]
		}
	}
	return misses
}

// admit counts misses that are loaded together as one read of the primary. Past the cap they read
// a replica, and what they find is not cached.
func (c *Client) admit(misses ...*Miss) {
	first := slices.IndexFunc(misses, func(miss *Miss) bool { return miss.NeedsPrimary })
	if first < 0 {
		return
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	maps.DeleteFunc(c.onPrimary, func(miss *Miss, _ bool) bool { return miss.hasExpired() })
	if len(c.onPrimary) < c.Settings.MaxPrimaryReads {
		c.onPrimary[misses[first]] = true
		return
	}
	for _, miss := range misses {
		if miss.NeedsPrimary {
			miss.NeedsPrimary, miss.mayFill = false, false
		}
	}
}

// Fill calls put, and then confirms the misses. If put panics or does not report that the cache has
// answered, a value may yet land, and so the claims are voided instead.
func (c *Client) Fill(ctx context.Context, cache Deleter, misses []*Miss, put func() (isAnswered bool)) {
	for _, miss := range misses {
		// The key may have been read through a client that cannot write.
		miss.cache = cache
	}
	isAnswered := false
	defer func() { c.end(ctx, misses, isAnswered) }()
	isAnswered = put()
}

// GiveBack ends misses that have had no fill. It still deletes the key of a void claim, which the
// application may have filled by a command that no hook knows.
func (c *Client) GiveBack(ctx context.Context, misses ...*Miss) {
	c.end(ctx, misses, true)
}

func (c *Client) end(ctx context.Context, misses []*Miss, mayConfirm bool) {
	var claimed []*Miss
	var requests []string
	for _, miss := range misses {
		c.lock.Lock()
		delete(c.onPrimary, miss)
		c.lock.Unlock()
		if miss.token == "" {
			continue
		}
		// With no token, the store remembers the claim as a void one, and its key gets a last delete.
		request := "md " + claimKey(miss.key)
		if mayConfirm {
			request += " C" + miss.token
		}
		claimed, requests = append(claimed, miss), append(requests, request)
	}
	replies := c.store.ask(requests...)
	var doubtful []*Miss
	for i, miss := range claimed {
		if !mayConfirm || replies == nil || replies[i] != "HD" {
			doubtful = append(doubtful, miss)
		}
	}
	if len(doubtful) > 0 {
		c.deleteKeys(ctx, doubtful)
	}
}

// deleteKeys goes on when the request is cancelled, since a key may hold an old value.
func (c *Client) deleteKeys(ctx context.Context, misses []*Miss) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.Settings.ClaimTTL)
	defer cancel()
	for _, miss := range misses {
		if err := miss.cache.Delete(ctx, miss.key); err != nil {
			slog.Warn("binsweep: a value that may be old is left to the daemon's last delete", "error", err)
		}
	}
}

// Mark sends the next loads of a key to the primary, and voids the claim of one that is under way.
func (c *Client) Mark(key string) bool {
	mark := fmt.Sprintf("ms mark:%s 1 T%d\r\n1", spell(key), c.Settings.MarkTTL/time.Second)
	replies := c.store.ask(mark, "md "+claimKey(key))
	return replies != nil && replies[0] == "HD"
}
