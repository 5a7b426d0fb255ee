// The agent does reads for the conformance suite, whose protocol is at the top of clients/conformance.toml.
//
// Usage: agent get-or-load|go-redis SETTINGS
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"binsweep.invalid/binsweep"
	"binsweep.invalid/binsweep/goredis"
	"github.com/redis/go-redis/v9"
)

type settings struct {
	Runner, Cache, Prefix, Store string
	TTL, Timeout                 float64
	ClaimTTL                     float64 `json:"claim_ttl"`
	MaxWait                      float64 `json:"max_wait"`
	UnclaimedTTL                 float64 `json:"unclaimed_ttl"`
}

// A message is a line from the runner.
type message struct {
	Read, Loaded int
	Key          string
	Value        *string
	Dies         bool
}

type reader func(ctx context.Context, key string, load binsweep.Loader) ([]byte, error)

var errLoadFailed = errors.New("the load has failed")

func main() {
	var given settings
	check(json.Unmarshal([]byte(os.Args[2]), &given))
	var doom doom
	read := newReader(os.Args[1], given, &doom)

	runner, err := net.Dial("tcp", given.Runner)
	check(err)
	var sending sync.Mutex
	send := func(message map[string]any) {
		sending.Lock()
		defer sending.Unlock()
		check(json.NewEncoder(runner).Encode(message))
	}
	serve := func(request message, answers <-chan message) {
		value, err := read(context.Background(), given.Prefix+request.Key, func(ctx context.Context) ([]byte, error) {
			send(map[string]any{"load": request.Read, "source": binsweep.Pick(ctx, "primary", "replica")})
			answer := <-answers
			if answer.Value == nil {
				return nil, errLoadFailed
			}
			doom.Store(answer.Dies)
			return []byte(*answer.Value), nil
		})
		var result any
		if !errors.Is(err, errLoadFailed) {
			check(err)
			result = string(value)
		}
		send(map[string]any{"result": request.Read, "value": result})
	}

	answers := map[int]chan message{}
	for input := json.NewDecoder(runner); ; {
		var next message
		if input.Decode(&next) != nil {
			return
		}
		if next.Read != 0 {
			answers[next.Read] = make(chan message, 1)
			go serve(next, answers[next.Read])
		} else {
			answers[next.Loaded] <- next
		}
	}
}

func newReader(flavour string, given settings, doom *doom) reader {
	sweep, err := binsweep.New(binsweep.Settings{
		Store:        given.Store,
		Timeout:      seconds(given.Timeout),
		ClaimTTL:     seconds(given.ClaimTTL),
		MaxWait:      seconds(given.MaxWait),
		UnclaimedTTL: seconds(given.UnclaimedTTL),
	})
	check(err)
	options, err := redis.ParseURL(given.Cache)
	check(err)
	cache, ttl := redis.NewClient(options), seconds(given.TTL)
	// The hook that is added last is nearest to the server.
	defer cache.AddHook(doom)

	if flavour == "get-or-load" {
		return func(ctx context.Context, key string, load binsweep.Loader) ([]byte, error) {
			return sweep.GetOrLoad(ctx, goredis.Cache(cache), key, ttl, load)
		}
	}
	check(goredis.Protect(cache, sweep, "*"))
	return func(ctx context.Context, key string, load binsweep.Loader) ([]byte, error) {
		ctx, end := binsweep.Scope(ctx)
		defer end()
		value, err := cache.Get(ctx, key).Bytes()
		if !errors.Is(err, redis.Nil) {
			return value, err
		}
		if value, err = load(ctx); err != nil {
			return nil, err
		}
		return value, cache.Set(ctx, key, value, ttl).Err()
	}
}

// A doom is a hook that, once it is set, ends the process just after a fill.
type doom struct{ atomic.Bool }

func (d *doom) DialHook(next redis.DialHook) redis.DialHook { return next }

func (d *doom) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (d *doom) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if cmd.Name() == "set" && d.Load() {
			os.Exit(1)
		}
		return err
	}
}

func seconds(count float64) time.Duration {
	return time.Duration(count * float64(time.Second))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
