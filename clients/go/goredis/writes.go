package goredis

import (
	"context"
	"slices"

	"binsweep.invalid/binsweep/internal/claims"
	"github.com/redis/go-redis/v9"
)

// A step is one of the application's commands, and what is sent for it.
type step struct {
	cmd  redis.Cmder
	sets []set
	// One command for each set, or none if the application's own is sent.
	standIns []*redis.Cmd
}

// write sends commands, of which those that write a listed key do only what its miss permits.
func (h *hook) write(ctx context.Context, cmds []redis.Cmder, send redis.ProcessPipelineHook) (err error) {
	if claims.IsBypassed(ctx) {
		return send(ctx, cmds)
	}
	scope := claims.ScopeOf(ctx)
	var misses []*claims.Miss
	var altered []step
	sent := make([]redis.Cmder, 0, len(cmds))
	for _, cmd := range cmds {
		h.short.limit(cmd)
		step, filled := h.plan(ctx, scope, cmd)
		misses = append(misses, filled...)
		if step.standIns == nil {
			sent = append(sent, cmd)
			continue
		}
		altered = append(altered, step)
		for _, standIn := range step.standIns {
			sent = append(sent, standIn)
		}
	}

	h.claims.Fill(ctx, h.cache, misses, func() bool {
		err = send(ctx, sent)
		// A cluster's pipeline reports only its first error, which may be a mere miss.
		return !hasFailed(err) && !slices.ContainsFunc(sent, func(cmd redis.Cmder) bool { return hasFailed(cmd.Err()) })
	})
	for _, step := range altered {
		step.answer()
	}
	if len(altered) > 0 && !hasFailed(err) {
		return firstError(cmds)
	}
	return err
}

// plan decides what is sent for a command, and takes the misses that it fills from the scope.
func (h *hook) plan(ctx context.Context, scope *claims.Scope, cmd redis.Cmder) (step, []*claims.Miss) {
	s, isAltered := step{cmd: cmd, sets: setsOf(cmd)}, false
	var misses []*claims.Miss
	for i := range s.sets {
		set := &s.sets[i]
		set.permit = claims.Full
		if h.listed.MatchString(set.key) {
			var miss *claims.Miss
			if miss, set.permit = scope.Take(h.claims, set.key); miss != nil {
				misses = append(misses, miss)
			}
			switch set.permit {
			case claims.Short:
				h.short.add(set.key, h.claims.Settings.UnclaimedTTL)
			case claims.Full:
				h.short.remove(set.key)
			}
		}
		isAltered = isAltered || set.permit != claims.Full
	}
	if isAltered {
		for _, set := range s.sets {
			s.standIns = append(s.standIns, redis.NewCmd(ctx, set.args(h.claims.Settings.UnclaimedTTL)...))
		}
	}
	return s, misses
}

// answer gives the application's command the result of its stand-ins. A plain write that was
// refused succeeds, like one whose key is evicted at once. One with a condition is told that it has
// stored nothing.
func (s step) answer() {
	value, err := s.standIns[0].Result()
	if set := s.sets[0]; err == nil && (set.permit == claims.Refused || set.permit == claims.Erase) {
		value = "OK"
		if len(set.options) > 0 {
			value, err = nil, redis.Nil
		}
	}
	for _, standIn := range s.standIns {
		if hasFailed(standIn.Err()) {
			value, err = nil, standIn.Err()
		}
	}
	isStored := err == nil
	switch cmd := s.cmd.(type) {
	case *redis.BoolCmd:
		cmd.SetVal(isStored)
		if !hasFailed(err) {
			err = nil
		}
	case *redis.Cmd:
		if cmd.Name() == "setnx" && !hasFailed(err) {
			value, err = int64(0), nil
			if isStored {
				value = int64(1)
			}
		}
		cmd.SetVal(value)
	case interface{ SetVal(string) }:
		reply, _ := value.(string)
		cmd.SetVal(reply)
	}
	s.cmd.SetErr(err)
}
