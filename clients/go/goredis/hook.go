// Package goredis protects the fills of an application that uses go-redis v9.
//
// In a [binsweep.Scope], a miss of a listed key takes a claim, and the next write of that key is its
// fill. Other keys and other commands pass straight through.
package goredis

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"binsweep.invalid/binsweep"
	"binsweep.invalid/binsweep/internal/claims"
	"github.com/redis/go-redis/v9"
)

// Protect adds the hook to a client. The globs are for the keys that binsweep's rules cover, and
// only `*` is special in them. Call it once for each client.
func Protect(client redis.UniversalClient, sweep *binsweep.Client, globs ...string) error {
	if len(globs) == 0 {
		return errors.New(`binsweep: Protect needs globs for the keys that the rules cover, such as "product:*"`)
	}
	patterns := make([]string, len(globs))
	for i, glob := range globs {
		patterns[i] = strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*")
	}
	listed, err := regexp.Compile("(?s)^(?:" + strings.Join(patterns, "|") + ")$")
	if err != nil {
		return fmt.Errorf("binsweep: a glob must be UTF-8, with * for a key's binary part: %w", err)
	}
	client.AddHook(&hook{claims: (*claims.Client)(sweep), cache: cache{client}, listed: listed})
	return nil
}

type hook struct {
	claims *claims.Client
	cache  cache
	listed *regexp.Regexp
	short  shortKeys
}

func (h *hook) DialHook(next redis.DialHook) redis.DialHook {
	return next
}

func (h *hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	// go-redis gives a single command its error only after the hooks have run.
	send := func(ctx context.Context, cmd redis.Cmder) error {
		cmd.SetErr(nil)
		err := next(ctx, cmd)
		cmd.SetErr(err)
		return err
	}
	sendEach := func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if err := send(ctx, cmd); hasFailed(err) {
				return err
			}
		}
		return firstError(cmds)
	}
	return func(ctx context.Context, cmd redis.Cmder) error {
		switch cmd.Name() {
		case "get", "getex":
			if err := send(ctx, cmd); err == nil {
				return nil
			}
			return h.afterMiss(ctx, cmd, send)
		case "mget":
			err := send(ctx, cmd)
			h.afterBatch(ctx, []redis.Cmder{cmd})
			return err
		case "set", "setex", "psetex", "setnx", "mset":
			return h.write(ctx, []redis.Cmder{cmd}, sendEach)
		}
		h.short.limit(cmd)
		return next(ctx, cmd)
	}
}

func (h *hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := h.write(ctx, cmds, next)
		h.afterBatch(ctx, cmds)
		return err
	}
}

func hasFailed(err error) bool {
	return err != nil && !errors.Is(err, redis.Nil)
}

func firstError(cmds []redis.Cmder) error {
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil {
			return err
		}
	}
	return nil
}

// text returns an argument that is a key, a word or a number as Redis gets it.
func text(arg any) string {
	switch arg := arg.(type) {
	case string:
		return arg
	case []byte:
		return string(arg)
	}
	return fmt.Sprint(arg)
}
