package tests

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"binsweep.invalid/binsweep"
	"binsweep.invalid/binsweep/goredis"
	"github.com/redis/go-redis/v9"
)

func protect[Client redis.UniversalClient](t *testing.T, client Client, sweep *binsweep.Client) Client {
	expect(t, goredis.Protect(client, sweep, "user:*", "list[1]"), nil)
	t.Cleanup(func() { client.Close() })
	return client
}

func newHooked(t *testing.T, settings binsweep.Settings) (*redis.Client, *binsweep.Client) {
	sweep := newClient(t, settings)
	return protect(t, redis.NewClient(redisOptions()), sweep), sweep
}

func newScope(t *testing.T) context.Context {
	ctx, end := binsweep.Scope(background)
	t.Cleanup(end)
	return ctx
}

// An innerHook lies between binsweep's hook and the server.
type innerHook func(cmd redis.Cmder, send func() error) error

func (h innerHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h innerHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h innerHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h(cmd, func() error { return next(ctx, cmd) })
	}
}

func TestOnlyAMarkedKeysLoadReadsThePrimary(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{})
	server := httptest.NewServer(binsweep.Middleware(http.HandlerFunc(func(page http.ResponseWriter, request *http.Request) {
		ctx, key := request.Context(), request.URL.RawQuery
		fmt.Fprint(page, nameOf(ctx), " ")
		name, err := hooked.Get(ctx, key).Result()
		if errors.Is(err, redis.Nil) {
			name = nameOf(ctx)
			hooked.Set(ctx, key, name, fullTTL)
		}
		fmt.Fprint(page, name, " ", nameOf(ctx))
	})))
	defer server.Close()
	view := func(key string) string {
		response := must(server.Client().Get(server.URL + "?" + key))
		defer response.Body.Close()
		return string(must(io.ReadAll(response.Body)))
	}
	key := newKey()
	mark(key)
	expect(t, view(key), "Ada new Ada")
	expect(t, cached(key), "new for long")
	expect(t, view(newKey()), "Ada Ada Ada")
}

func TestAMissThatIsNeverFilledEndsWithItsRequest(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{})
	key := newKey()
	handler := binsweep.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		hooked.Get(request.Context(), key)
		expect(t, isClaimed(key), true)
		panic("in the handler")
	}))
	expect(t, panicOf(func() { handler.ServeHTTP(nil, httptest.NewRequest("GET", "/", nil)) }), "in the handler")
	expect(t, isClaimed(key), false)
}

// Each way to read a key is followed by each way to write it, in each state of its claim, on each
// kind of client.
func TestEachReadAndWriteIsProtected(t *testing.T) {
	type client = redis.UniversalClient
	reads := map[string]func(context.Context, client, string){
		"Get":   func(ctx context.Context, c client, key string) { expect(t, c.Get(ctx, key).Err(), error(redis.Nil)) },
		"GetEx": func(ctx context.Context, c client, key string) { c.GetEx(ctx, key, time.Hour) },
		"MGet":  func(ctx context.Context, c client, key string) { expect(t, c.MGet(ctx, key).Val()[0], nil) },
		"Do":    func(ctx context.Context, c client, key string) { c.Do(ctx, "MGET", []byte(key)) },
		"a pipeline": func(ctx context.Context, c client, key string) {
			_, err := c.Pipelined(ctx, func(p redis.Pipeliner) error { return p.Get(ctx, key).Err() })
			expect(t, err, error(redis.Nil))
		},
	}
	writes := map[string]func(context.Context, redis.Cmdable, string) error{
		"Set for long": func(ctx context.Context, c redis.Cmdable, key string) error {
			return c.Set(ctx, key, "v", fullTTL).Err()
		},
		"Set for ever": func(ctx context.Context, c redis.Cmdable, key string) error { return c.Set(ctx, key, "v", 0).Err() },
		"SetEx for long": func(ctx context.Context, c redis.Cmdable, key string) error {
			return c.SetEx(ctx, key, "v", fullTTL).Err()
		},
		"SetNX for long": func(ctx context.Context, c redis.Cmdable, key string) error {
			return c.SetNX(ctx, key, "v", fullTTL).Err()
		},
		"MSet for ever": func(ctx context.Context, c redis.Cmdable, key string) error { return c.MSet(ctx, key, "v").Err() },
		"SetArgs for long": func(ctx context.Context, c redis.Cmdable, key string) error {
			return c.SetArgs(ctx, key, "v", redis.SetArgs{ExpireAt: time.Now().Add(fullTTL)}).Err()
		},
	}
	address := redisOptions().Addr
	oneShard := func(context.Context) ([]redis.ClusterSlot, error) {
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: address}}}}, nil
	}
	clients := map[string]func() client{
		"Client":        func() client { return redis.NewClient(redisOptions()) },
		"ClusterClient": func() client { return redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: oneShard}) },
		"Ring":          func() client { return redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": address}}) },
	}
	captureLog(t)
	sweep, storeless := newClient(t, binsweep.Settings{MaxWait: -1}), newClient(t, binsweep.Settings{Password: "wrong"})
	for kind, connect := range clients {
		withStore, withoutStore := protect(t, connect(), sweep), protect(t, connect(), storeless)
		for readName, read := range reads {
			for writeName, write := range writes {
				for _, claim := range []string{"good", "void", "another's", "not to be had"} {
					hooked, key, want := withStore, newKey(), "nothing"
					switch claim {
					case "good":
						want = "v " + writeName[len(writeName)-len("for long"):]
					case "another's":
						takeClaim(key)
					case "not to be had":
						hooked, want = withoutStore, "v briefly"
					}
					ctx, end := binsweep.Scope(background)
					read(ctx, hooked, key)
					if claim == "void" {
						voidClaim(key)
					}
					var err error
					if readName == "a pipeline" {
						_, err = hooked.TxPipelined(ctx, func(p redis.Pipeliner) error { return write(ctx, p, key) })
					} else {
						err = write(ctx, hooked, key)
					}
					if got := cached(key); got != want || err != nil {
						t.Errorf("%s, %s, %s, claim %s: %s is cached, with error %v", kind, readName, writeName, claim, got, err)
					}
					end()
				}
			}
		}
	}
}

func TestAWriteThatIsChangedKeepsItsReplyAndAShorterTTL(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{MaxWait: -1})
	captureLog(t)
	key := newKey()
	expect(t, hooked.SetNX(background, key, "a", time.Minute).Val(), true)
	expect(t, bare.TTL(background, key).Val() <= time.Minute, true)
	expect(t, must(hooked.SetNX(background, key, "b", 0).Result()), false)
	expect(t, must(hooked.Do(background, "SETNX", key, "b").Int()), 0)
	expect(t, hooked.SetArgs(background, key, "c", redis.SetArgs{Get: true, KeepTTL: true}).Val(), "a")
	expect(t, hooked.Do(background, "PSETEX", key, fullTTL.Milliseconds(), "d").Val(), "OK")
	expect(t, cached(key), "d briefly")
	expectText(t, hooked.Do(background, "SET", key, "e", "nonsense").Err(), "syntax error")

	ctx, key := newScope(t), newKey()
	takeClaim(key)
	hooked.Get(ctx, key)
	expect(t, must(hooked.SetNX(ctx, key, "a", 0).Result()), false)
	expect(t, must(hooked.Set(ctx, key, "a", 0).Result()), "OK")
	expect(t, cached(key), "nothing")
}

func TestManyKeysAreClaimedAndFilledTogetherAsOneReadOfThePrimary(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{MaxPrimaryReads: 1})
	ctx, keys, values := newScope(t), []string{"session:many"}, map[string]any{"session:many": "v"}
	for range 1000 {
		key := newKey()
		keys, values[key] = append(keys, key), "v"
	}
	void, anothers, last := keys[1], keys[2], keys[1000]
	takeClaim(anothers)
	mark(keys[3])
	mark(last)
	hooked.MGet(ctx, append(keys, last)...)
	expect(t, nameOf(ctx), "new")
	voidClaim(void)
	expect(t, hooked.MSet(ctx, values).Val(), "OK")
	expect(t, bare.Exists(ctx, void, anothers).Val(), 0)
	expect(t, bare.Exists(ctx, keys...).Val(), 999)
	expect(t, isClaimed(last), false)
	expect(t, nameOf(ctx), "Ada")
}

func TestAKeyThatIsNotListedIsLeftAlone(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{})
	ctx := newScope(t)
	for key, isListed := range map[string]bool{"session:1": false, "a:user:1": false, "list1": false, "list[1]": true} {
		hooked.Get(ctx, key)
		expect(t, isClaimed(key), isListed)
	}
	hooked.Set(ctx, "session:1", "a", 0)
	hooked.Set(ctx, "session:1", "b", 0)
	expect(t, cached("session:1"), "b for ever")
	hooked.Set(background, "session:1", "c", 0)
	expect(t, cached("session:1"), "c for ever")
	expectText(t, goredis.Protect(hooked, nil), "needs globs")
}

func TestASetThatFollowsNoMissKeepsItsTTL(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{})
	ctx, key := newScope(t), newKey()
	hooked.Set(ctx, key, "v", fullTTL)
	expect(t, cached(key), "v for long")
	hooked.Set(ctx, key, "w", 0)
	expect(t, cached(key), "w for ever")
}

func TestAnExpireDoesNotUndoAShortTTL(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{})
	captureLog(t)
	// Rounding to whole seconds may add up to half of one.
	isShort := func(key string) bool {
		ttl := must(bare.PTTL(background, key).Result())
		return ttl > 0 && ttl <= shortTTL+time.Second
	}
	for _, expire := range []func(redis.Cmdable, string){
		func(c redis.Cmdable, key string) { c.Expire(background, key, fullTTL) },
		func(c redis.Cmdable, key string) { c.PExpire(background, key, fullTTL) },
		func(c redis.Cmdable, key string) { c.ExpireAt(background, key, time.Now().Add(fullTTL)) },
		func(c redis.Cmdable, key string) { c.PExpireAt(background, key, time.Now().Add(fullTTL)) },
	} {
		ctx, key, batch := newScope(t), newKey(), hooked.Pipeline()
		batch.Set(background, key, "v", 0)
		expire(batch, key)
		must(batch.Exec(background))
		expect(t, isShort(key), true)
		expire(hooked, key)
		expect(t, isShort(key), true)

		bare.Del(ctx, key)
		hooked.Get(ctx, key)
		hooked.Set(ctx, key, "v", 0)
		expire(hooked, key)
		expect(t, cached(key), "v for long")
	}
}

func TestAFillOutsideItsScopeGetsAShortTTLAndAWarning(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{})
	ended, end := binsweep.Scope(background)
	end()
	logged := captureLog(t)
	for _, ctx := range []context.Context{background, ended} {
		key := newKey() + "\n\xff"
		hooked.Get(ctx, key)
		hooked.Set(ctx, key, "v", fullTTL)
		expect(t, cached(key), "v briefly")
	}
	expectText(t, logged, "for the full TTL, wrap the job in binsweep.Scope")
}

func TestAutoPipelinedFillsGetAShortTTL(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{})
	captureLog(t)
	batcher, ctx, keys := must(hooked.AsyncAutoPipeline()), newScope(t), []string{newKey(), newKey(), newKey()}
	var replies []*redis.StatusCmd
	for _, key := range keys {
		expect(t, batcher.Get(ctx, key).Err(), error(redis.Nil))
	}
	for _, key := range keys {
		replies = append(replies, batcher.Set(ctx, key, "v", fullTTL))
	}
	for i, key := range keys {
		expect(t, replies[i].Val(), "OK")
		expect(t, cached(key), "v briefly")
	}
}

func TestAFillByAnUnknownCommandIsDeletedAtTheEndIfItsClaimIsVoid(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{})
	ctx, end := binsweep.Scope(background)
	good, void := newKey(), newKey()
	hooked.MGet(ctx, good, void)
	voidClaim(void)
	hooked.MSetNX(ctx, good, "v", void, "v")
	end()
	expect(t, cached(good), "v for ever")
	expect(t, cached(void), "nothing")
}

func TestAReadThatFailsIsFollowedByNoFill(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{})
	ctx, single, batched := newScope(t), newKey(), newKey()
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	expect(t, hooked.Get(cancelled, single).Err(), context.Canceled)
	expect(t, hooked.MGet(cancelled, batched).Err(), context.Canceled)
	for _, key := range []string{single, batched} {
		hooked.Set(ctx, key, "v", fullTTL)
		expect(t, cached(key), "nothing")
	}
}

func TestASetThatLandsAndThenFailsOrPanicsIsDeleted(t *testing.T) {
	for _, fail := range []func() error{func() error { return io.EOF }, func() error { panic(io.EOF) }} {
		hooked, _ := newHooked(t, binsweep.Settings{})
		hooked.AddHook(innerHook(func(cmd redis.Cmder, send func() error) error {
			if err := send(); err != nil || cmd.Name() != "set" {
				return err
			}
			return fail()
		}))
		ctx, key := newScope(t), newKey()
		hooked.Get(ctx, key)
		expect(t, panicOf(func() { must(hooked.Set(ctx, key, "v", fullTTL).Result()) }), any(io.EOF))
		expect(t, cached(key), "nothing")
		expect(t, isClaimed(key), false)
	}
}

func TestAWriterReadsItsOwnWriteInTheSameScope(t *testing.T) {
	hooked, sweep := newHooked(t, binsweep.Settings{})
	ctx, key := newScope(t), newKey()
	hooked.Get(ctx, key)
	must(sweep.Written(ctx, goredis.Cache(hooked), key))
	hooked.Get(ctx, key)
	expect(t, nameOf(ctx), "new")
}

func TestGetOrLoadAndAnInnerScopeWorkInsideAMarkedKeysLoad(t *testing.T) {
	hooked, sweep := newHooked(t, binsweep.Settings{})
	ctx, outer, inner := newScope(t), newKey(), newKey()
	mark(outer)
	hooked.Get(ctx, outer)
	ctx, end := binsweep.Scope(ctx)
	defer end()
	must(sweep.GetOrLoad(ctx, goredis.Cache(hooked), inner, fullTTL, loadName))
	expect(t, cached(inner), "new for long")
	hooked.Set(ctx, outer, "v", fullTTL)
	expect(t, isClaimed(outer), false)
}

func TestARequestsGoroutinesShareItsScope(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{MaxWait: -1})
	ctx, end := binsweep.Scope(background)
	shared, own := newKey(), []string{newKey(), newKey(), newKey(), newKey(), newKey(), newKey()}
	var group sync.WaitGroup
	for _, key := range own {
		mark(key)
		group.Add(1)
		go func() {
			defer group.Done()
			hooked.Get(ctx, shared)
			hooked.Get(ctx, key)
			hooked.Set(ctx, key, nameOf(ctx), fullTTL)
		}()
	}
	group.Wait()
	end()
	expect(t, isClaimed(shared), false)
	for _, key := range own {
		expect(t, cached(key), "new for long")
	}
}

// Three readers in two scopes take their steps in a seeded order, among writes to the row.
func TestNoOrderOfReadsAndWritesLeavesAnOldValueOrAClaim(t *testing.T) {
	hooked, _ := newHooked(t, binsweep.Settings{MaxWait: -1})
	fills := 0
	for seed := range uint64(100) {
		chance, key, row := rand.New(rand.NewPCG(seed, 0)), newKey(), 1
		shared, endShared := binsweep.Scope(background)
		alone, endAlone := binsweep.Scope(background)
		// What each reader has loaded and not yet set, or 0.
		scopes, loaded := []context.Context{shared, shared, alone}, make([]int, 3)
		for range 16 {
			switch who := chance.IntN(4); {
			case who == 3:
				row++
				voidClaim(key)
				bare.Del(background, key)
			case loaded[who] != 0:
				hooked.Set(scopes[who], key, loaded[who], fullTTL)
				loaded[who] = 0
			case hooked.Get(scopes[who], key).Err() != nil:
				loaded[who] = row
			}
			if value, err := bare.Get(background, key).Int(); err == nil {
				fills++
				if value != row {
					t.Fatalf("seed %d: version %d is cached, and the row has %d", seed, value, row)
				}
			}
		}
		endShared()
		endAlone()
		expect(t, isClaimed(key), false)
	}
	expect(t, fills > 100, true)
}
