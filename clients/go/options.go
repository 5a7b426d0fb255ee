package binsweep

import (
	"math/rand/v2"
	"time"

	"binsweep.invalid/binsweep/internal/claims"
)

// An Option changes one call of [Client.GetOrLoad].
type Option func(*read)

// A read is what the options ask for.
type read struct {
	query          claims.Query
	jitter         float64
	cachesNotFound bool
	marker         []byte
	markerTTL      time.Duration
}

// Jitter cuts up to this share from the TTL at random, in whole seconds. The share is from 0 to 1.
func Jitter(share float64) Option {
	return func(r *read) { r.jitter = min(share, 1) }
}

// NotFound caches the marker for ttl when there is no row, and reads it as [database/sql.ErrNoRows].
func NotFound(marker []byte, ttl time.Duration) Option {
	return func(r *read) { r.cachesNotFound, r.marker, r.markerTTL = true, marker, ttl }
}

// Bloom asks one of the daemon's filters about a value before the database.
func Bloom(filter, value string) Option {
	return func(r *read) { r.query.Filter, r.query.Value = filter, value }
}

// DependsOn reads the primary if one of these keys is marked too. Name the counters whose values
// are in the key.
func DependsOn(keys ...string) Option {
	return func(r *read) { r.query.DependsOn = append(r.query.DependsOn, keys...) }
}

// spread never cuts a TTL to 0, which would mean no expiry.
func (r read) spread(ttl time.Duration) time.Duration {
	if ttl > 0 && r.jitter > 0 {
		ttl -= rand.N(max(time.Duration(float64(ttl)*r.jitter), 1)).Truncate(time.Second)
	}
	return ttl
}
