// Package binsweep fills a cache under claims, so that a slow reader or a lagging replica cannot
// leave an old value there. [Client.GetOrLoad] works with any cache client, and the package goredis
// protects the reads that an application already has.
package binsweep

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"time"

	"binsweep.invalid/binsweep/internal/claims"
)

// Settings says where the store is, and what a miss may cost. A zero field takes its default.
type Settings = claims.Settings

// A Cache is the application's own cache client. Each method must wait for the cache's reply.
type Cache interface {
	// Get reports a miss by isFound, and not by an error.
	Get(ctx context.Context, key string) (value []byte, isFound bool, err error)
	// Set takes a TTL of 0 for no expiry.
	Set(ctx context.Context, key string, value []byte, ttl time.Duration) error
	Delete(ctx context.Context, key string) error
}

// A Loader reads a key's value in a new snapshot, from the database that [Pick] gives for its
// context. It returns [sql.ErrNoRows] if there is no such row.
type Loader func(ctx context.Context) ([]byte, error)

// A Client holds the connections to the store and the cap on the primary. Make one for the process.
type Client claims.Client

// New checks the settings. It does not connect, so a store that is down cannot stop a start.
func New(settings Settings) (*Client, error) {
	client, err := claims.New(settings)
	return (*Client)(client), err
}

// Close closes the connections to the store.
func (c *Client) Close() {
	c.claims().Close()
}

// GetOrLoad returns the cached value, or else loads it and caches it for ttl. The key is the whole
// cache key, with its prefix.
//
// An error is that of the context, the cache's Get or the loader. It is [sql.ErrNoRows] if there is
// no such row. A fill that fails is only logged.
func (c *Client) GetOrLoad(ctx context.Context, cache Cache, key string, ttl time.Duration, load Loader, options ...Option) ([]byte, error) {
	read := read{query: claims.Query{Key: key}}
	for _, option := range options {
		option(&read)
	}
	var value []byte
	cacheCtx := claims.Bypass(ctx)
	look := func() (isFound bool, err error) {
		value, isFound, err = cache.Get(cacheCtx, key)
		return isFound, err
	}
	isFound, err := look()
	var miss *claims.Miss
	if err == nil && !isFound {
		miss, err = c.claims().Begin(ctx, cache, read.query, look)
	}
	switch {
	case err != nil:
		return nil, err
	case miss != nil:
		return c.loadAndFill(ctx, cache, ttl, load, read, miss)
	case read.cachesNotFound && bytes.Equal(value, read.marker):
		return nil, sql.ErrNoRows
	}
	return value, nil
}

func (c *Client) loadAndFill(ctx context.Context, cache Cache, ttl time.Duration, load Loader, read read, miss *claims.Miss) ([]byte, error) {
	isFilling := false
	defer func() {
		if !isFilling {
			c.claims().GiveBack(ctx, miss)
		}
	}()
	if miss.IsAbsent {
		return nil, sql.ErrNoRows
	}
	if miss.NeedsPrimary {
		ctx = claims.WithPrimary(ctx)
	}
	value, err := load(ctx)
	entry := value
	if read.cachesNotFound && errors.Is(err, sql.ErrNoRows) {
		entry, ttl = read.marker, read.markerTTL
	} else if err != nil {
		return nil, err
	}

	permit := miss.Permit()
	if permit == claims.Refused || ctx.Err() != nil {
		return value, err
	}
	ttl = read.spread(ttl)
	if short := c.claims().Settings.UnclaimedTTL; permit == claims.Short && (ttl <= 0 || ttl > short) {
		ttl = short
	}
	isFilling = true
	c.claims().Fill(ctx, cache, []*claims.Miss{miss}, func() bool {
		err := cache.Set(claims.Bypass(ctx), read.query.Key, entry, ttl)
		if err != nil {
			slog.Warn("binsweep: a value was loaded and could not be cached", "error", err)
		}
		return err == nil
	})
	return value, err
}

// Written is called after a commit, to read that write at once. It marks the key and deletes it.
// The error is that of the delete, and isMarked is false if the store is away.
func (c *Client) Written(ctx context.Context, cache Cache, key string) (isMarked bool, err error) {
	isMarked = c.claims().Mark(key)
	if scope := claims.ScopeOf(ctx); scope != nil {
		scope.Drop(ctx, c.claims(), key)
	}
	// The commit stands even if the request has been cancelled since.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.claims().Settings.MarkTTL)
	defer cancel()
	return isMarked, cache.Delete(ctx, key)
}

func (c *Client) claims() *claims.Client {
	return (*claims.Client)(c)
}
