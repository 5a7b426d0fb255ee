package goredis

import (
	"context"
	"slices"

	"binsweep.invalid/binsweep/internal/claims"
	"github.com/redis/go-redis/v9"
)

// afterMiss follows a single GET that has found nothing or failed. It may send the command again,
// and so turn it into a hit.
func (h *hook) afterMiss(ctx context.Context, cmd redis.Cmder, send redis.ProcessHook) error {
	scope, keys, err := claims.ScopeOf(ctx), missingKeys(cmd), cmd.Err()
	if scope == nil || claims.IsBypassed(ctx) || len(keys) == 0 || !h.needsClaim(scope, keys[0]) {
		return err
	}
	var miss *claims.Miss
	if !hasFailed(err) {
		miss, err = h.claims.Begin(ctx, h.cache, claims.Query{Key: keys[0]}, func() (bool, error) {
			if err := send(ctx, cmd); hasFailed(err) {
				return false, err
			}
			return cmd.Err() == nil, nil
		})
	}
	switch {
	case err != nil:
		scope.Add(ctx, h.claims, claims.Failed(keys[0]))
	case miss != nil:
		scope.Add(ctx, h.claims, miss)
		return redis.Nil
	}
	return err
}

// afterBatch claims, in one round trip, the keys that an MGET or a pipeline has not found.
func (h *hook) afterBatch(ctx context.Context, cmds []redis.Cmder) {
	scope := claims.ScopeOf(ctx)
	if scope == nil || claims.IsBypassed(ctx) {
		return
	}
	var missing []string
	for _, cmd := range cmds {
		for _, key := range missingKeys(cmd) {
			switch {
			case !h.needsClaim(scope, key):
			case hasFailed(cmd.Err()):
				scope.Add(ctx, h.claims, claims.Failed(key))
			default:
				missing = append(missing, key)
			}
		}
	}
	slices.Sort(missing)
	for _, miss := range h.claims.BeginAll(h.cache, slices.Compact(missing)) {
		scope.Add(ctx, h.claims, miss)
	}
}

// needsClaim is false for a key that is not listed, and for a miss that can share an open one.
func (h *hook) needsClaim(scope *claims.Scope, key string) bool {
	return h.listed.MatchString(key) && !scope.Join(h.claims, key)
}

// missingKeys returns the keys that a command has read and got no value for.
func missingKeys(cmd redis.Cmder) (keys []string) {
	switch args := cmd.Args(); cmd.Name() {
	case "get", "getex":
		if len(args) > 1 && cmd.Err() != nil {
			keys = append(keys, text(args[1]))
		}
	case "mget":
		var values []any
		switch cmd := cmd.(type) {
		case *redis.SliceCmd:
			values = cmd.Val()
		case *redis.Cmd:
			values, _ = cmd.Slice()
		}
		for i, key := range args[1:] {
			if cmd.Err() != nil || i >= len(values) || values[i] == nil {
				keys = append(keys, text(key))
			}
		}
	}
	return keys
}
