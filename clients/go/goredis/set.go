package goredis

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"binsweep.invalid/binsweep/internal/claims"
	"github.com/redis/go-redis/v9"
)

// A set is the write of one key, in the terms of Redis's SET, whichever command it came from.
type set struct {
	key   string
	value any
	// The options that give the TTL, such as EX 60.
	expiry []any
	// The other options, such as NX.
	options []any
	permit  claims.Permit
}

// setsOf returns nothing for another command, or for one that Redis will refuse for its length.
func setsOf(cmd redis.Cmder) (sets []set) {
	switch name, args := cmd.Name(), cmd.Args(); {
	case name == "set" && len(args) >= 3:
		s := set{key: text(args[1]), value: args[2]}
		s.readOptions(args[3:])
		return []set{s}
	case name == "setex" && len(args) == 4:
		return []set{{key: text(args[1]), value: args[3], expiry: []any{"ex", args[2]}}}
	case name == "psetex" && len(args) == 4:
		return []set{{key: text(args[1]), value: args[3], expiry: []any{"px", args[2]}}}
	case name == "setnx" && len(args) == 3:
		return []set{{key: text(args[1]), value: args[2], options: []any{"nx"}}}
	case name == "mset" && len(args)%2 == 1:
		for pair := range slices.Chunk(args[1:], 2) {
			sets = append(sets, set{key: text(pair[0]), value: pair[1]})
		}
	}
	return sets
}

func (s *set) readOptions(args []any) {
	for len(args) > 0 {
		list, length := &s.options, 1
		switch strings.ToLower(text(args[0])) {
		case "ex", "px", "exat", "pxat":
			list, length = &s.expiry, 2
		case "keepttl":
			list = &s.expiry
		case "ifeq", "ifne", "ifdeq", "ifdne":
			length = 2
		}
		length = min(length, len(args))
		*list, args = append(*list, args[:length]...), args[length:]
	}
}

// args returns the command that does what the permit allows.
func (s set) args(shortTTL time.Duration) []any {
	switch s.permit {
	case claims.Refused:
		// Something must take its place, since go-redis cannot send an empty transaction.
		return []any{"exists", s.key}
	case claims.Erase:
		return []any{"del", s.key}
	case claims.Short:
		if !s.expiresWithin(shortTTL) {
			s.expiry = []any{"px", shortTTL.Milliseconds()}
		}
	}
	return slices.Concat([]any{"set", s.key, s.value}, s.expiry, s.options)
}

func (s set) expiresWithin(limit time.Duration) bool {
	if len(s.expiry) != 2 {
		return false
	}
	latest := map[string]int64{
		"ex":   int64(limit / time.Second),
		"px":   limit.Milliseconds(),
		"exat": time.Now().Add(limit).Unix(),
		"pxat": time.Now().Add(limit).UnixMilli(),
	}
	number, err := strconv.ParseInt(text(s.expiry[1]), 10, 64)
	return err == nil && number <= latest[strings.ToLower(text(s.expiry[0]))]
}
