package goredis

import (
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// shortKeys has the time at which each key that was lately set with no claim must expire. The
// EXPIRE that often follows a SET must not undo that.
type shortKeys struct {
	ends sync.Map
}

func (s *shortKeys) add(key string, ttl time.Duration) {
	end := time.Now().Add(ttl)
	s.ends.Store(key, end)
	// The key is kept for a second TTL, since its first begins only when the value lands.
	time.AfterFunc(2*ttl, func() { s.ends.CompareAndDelete(key, end) })
}

func (s *shortKeys) remove(key string) {
	s.ends.Delete(key)
}

// limit brings an EXPIRE of such a key forward, and leaves any other command alone.
func (s *shortKeys) limit(cmd redis.Cmder) {
	args := cmd.Args()
	if !isExpire(cmd) || len(args) < 3 {
		return
	}
	found, _ := s.ends.Load(text(args[1]))
	end, isShort := found.(time.Time)
	if !isShort {
		return
	}
	latest := map[string]int64{
		"expire":    int64(time.Until(end).Round(time.Second) / time.Second),
		"pexpire":   time.Until(end).Milliseconds(),
		"expireat":  end.Unix(),
		"pexpireat": end.UnixMilli(),
	}[cmd.Name()]
	if wanted, err := strconv.ParseInt(text(args[2]), 10, 64); err == nil && wanted > latest {
		args[2] = latest
	}
}

func isExpire(cmd redis.Cmder) bool {
	switch cmd.Name() {
	case "expire", "pexpire", "expireat", "pexpireat":
		return true
	}
	return false
}
