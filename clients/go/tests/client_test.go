package tests

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"testing"
	"time"

	"binsweep.invalid/binsweep"
)

func read(sweep *binsweep.Client, key string, options ...binsweep.Option) string {
	return string(must(sweep.GetOrLoad(background, cache, key, fullTTL, loadName, options...)))
}

// readAround runs a function in the middle of a load.
func readAround(sweep *binsweep.Client, key string, middle func()) string {
	return string(must(sweep.GetOrLoad(background, cache, key, fullTTL, func(ctx context.Context) ([]byte, error) {
		defer middle()
		return loadName(ctx)
	})))
}

// An eventfulCache runs a function after each Set has landed, and returns its error.
type eventfulCache struct {
	binsweep.Cache
	afterSet func() error
}

func (c eventfulCache) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return errors.Join(c.Cache.Set(ctx, key, value, ttl), c.afterSet())
}

func TestNotFoundIsCachedOnlyOnRequest(t *testing.T) {
	sweep, key, loads := newClient(t, binsweep.Settings{}), newKey(), 0
	readNoRow := func(options ...binsweep.Option) {
		_, err := sweep.GetOrLoad(background, cache, key, fullTTL, func(ctx context.Context) (name []byte, err error) {
			loads++
			return nil, users.QueryRowContext(ctx, "SELECT name FROM users WHERE id = 99").Scan(&name)
		}, options...)
		expect(t, err, sql.ErrNoRows)
	}
	readNoRow()
	expect(t, cached(key), "nothing")
	readNoRow(binsweep.NotFound([]byte("-"), time.Minute))
	readNoRow(binsweep.NotFound([]byte("-"), time.Minute))
	expect(t, cached(key), "- briefly")
	expect(t, loads, 2)
}

func TestJitterOnlyShortensATTL(t *testing.T) {
	sweep, hours := newClient(t, binsweep.Settings{}), map[time.Duration]bool{}
	for range 30 {
		key := newKey()
		read(sweep, key, binsweep.Jitter(0.5))
		ttl := bare.TTL(background, key).Val()
		expect(t, ttl > fullTTL/2-shortTTL && ttl <= fullTTL, true)
		hours[ttl.Round(time.Hour)] = true
	}
	expect(t, len(hours) > 1, true)

	key := newKey()
	must(sweep.GetOrLoad(background, cache, key, 0, loadName, binsweep.Jitter(1)))
	expect(t, cached(key), "Ada for ever")
}

func TestAWriterReadsThePrimaryAndSoDoesAKeyThatDependsOnItsKey(t *testing.T) {
	sweep, key := newClient(t, binsweep.Settings{}), newKey()
	expect(t, read(sweep, key), "Ada")
	cancelled, cancel := context.WithCancel(background)
	cancel()
	expect(t, must(sweep.Written(cancelled, cache, key)), true)
	expect(t, read(sweep, key), "new")
	expect(t, read(sweep, newKey(), binsweep.DependsOn(newKey(), key)), "new")
	expect(t, read(sweep, newKey(), binsweep.DependsOn(newKey())), "Ada")
}

func TestAWriteVoidsTheLoadThatItOvertakes(t *testing.T) {
	sweep, key := newClient(t, binsweep.Settings{}), newKey()
	expect(t, readAround(sweep, key, func() { must(sweep.Written(background, cache, key)) }), "Ada")
	expect(t, cached(key), "nothing")
}

func TestAFilterSparesTheDatabaseUnlessTheKeyIsMarked(t *testing.T) {
	sweep, key := newClient(t, binsweep.Settings{}), newKey()
	_, err := sweep.GetOrLoad(background, cache, key, fullTTL, loadName, binsweep.Bloom("users", "99"))
	expect(t, err, sql.ErrNoRows)
	expect(t, isClaimed(key), false)
	expect(t, read(sweep, newKey(), binsweep.Bloom("users", "1")), "Ada")
	mark(key)
	expect(t, read(sweep, key, binsweep.Bloom("users", "99")), "new")
}

func TestAWrongLoginOrAnotherServerIsNamedAndNotTrusted(t *testing.T) {
	for advice, settings := range map[string]binsweep.Settings{
		"check Username and Password": {Store: os.Getenv("STORE"), Username: "app", Password: "wrong"},
		"set Username and Password":   {Store: os.Getenv("STORE")},
		"it has no claims":            {Store: os.Getenv("MEMCACHED")},
	} {
		settings.Timeout, settings.UnclaimedTTL = time.Minute, shortTTL
		sweep, key, logged := must(binsweep.New(settings)), newKey(), captureLog(t)
		expect(t, read(sweep, key), "new")
		expect(t, cached(key), "new briefly")
		expectText(t, logged, advice)
		expect(t, must(sweep.Written(background, cache, key)), false)
		expect(t, cached(key), "nothing")
	}
}

func TestPastTheCapAReplicaIsReadAndNothingIsCached(t *testing.T) {
	sweep, first, second := newClient(t, binsweep.Settings{MaxPrimaryReads: 1}), newKey(), newKey()
	mark(first)
	mark(second)
	expect(t, readAround(sweep, first, func() { expect(t, read(sweep, second), "Ada") }), "new")
	expect(t, cached(second), "nothing")
	expect(t, read(sweep, second), "new")
}

func TestALoadThatOutlastsItsClaimIsNeverStored(t *testing.T) {
	sweep, key := newClient(t, binsweep.Settings{ClaimTTL: time.Second}), newKey()
	watched := eventfulCache{cache, func() error { t.Error("it was stored"); return nil }}
	must(sweep.GetOrLoad(background, watched, key, fullTTL, func(ctx context.Context) ([]byte, error) {
		for isClaimed(key) {
			time.Sleep(50 * time.Millisecond)
		}
		return loadName(ctx)
	}))
}

func TestAReaderThatGivesUpWaitingLoadsAndDoesNotFill(t *testing.T) {
	sweep, key := newClient(t, binsweep.Settings{MaxWait: 20 * time.Millisecond}), newKey()
	takeClaim(key)
	expect(t, read(sweep, key), "Ada")
	expect(t, cached(key), "nothing")
	expect(t, isClaimed(key), true)
}

// An emptyCache runs a function at each Get, and finds nothing.
type emptyCache struct {
	binsweep.Cache
	onGet func()
}

func (c emptyCache) Get(context.Context, string) ([]byte, bool, error) {
	c.onGet()
	return nil, false, nil
}

func TestReadersDoNotQueueForAKeyThatNoHolderFills(t *testing.T) {
	sweep, key, holders := newClient(t, binsweep.Settings{MaxWait: 20 * time.Second}), newKey(), 0
	passOn := func() {
		voidClaim(key)
		takeClaim(key)
		holders++
	}
	must(sweep.GetOrLoad(background, emptyCache{cache, passOn}, key, fullTTL, loadName))
	expect(t, holders, 3)
	expect(t, cached(key), "nothing")
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	sweep, key := newClient(t, binsweep.Settings{MaxWait: time.Hour}), newKey()
	takeClaim(key)
	ctx, cancel := context.WithCancel(background)
	time.AfterFunc(20*time.Millisecond, cancel)
	_, err := sweep.GetOrLoad(ctx, cache, key, fullTTL, loadName)
	expect(t, errors.Is(err, context.Canceled), true)
}

func TestALoadThatIsCancelledOrPanicsGivesBackItsClaimAndItsPlaceOnThePrimary(t *testing.T) {
	sweep, key := newClient(t, binsweep.Settings{MaxPrimaryReads: 1}), newKey()
	mark(key)
	ctx, cancel := context.WithCancel(background)
	_, err := sweep.GetOrLoad(ctx, cache, key, fullTTL, func(ctx context.Context) ([]byte, error) {
		cancel()
		return loadName(ctx)
	})
	expect(t, err, context.Canceled)
	expect(t, isClaimed(key), false)

	expect(t, panicOf(func() { readAround(sweep, key, func() { panic("in the load") }) }), "in the load")
	expect(t, isClaimed(key), false)
	expect(t, read(sweep, key), "new")
}

func TestAFillInDoubtIsDeleted(t *testing.T) {
	sweep := newClient(t, binsweep.Settings{})
	captureLog(t)
	for name, afterSet := range map[string]func(key string, cancel func()) error{
		"its reply is lost": func(string, func()) error { return errors.New("no reply") },
		"it panics":         func(string, func()) error { panic("after the fill") },
		"it is void and the request is cancelled": func(key string, cancel func()) error {
			voidClaim(key)
			cancel()
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(background)
			defer cancel()
			key := newKey()
			eventful := eventfulCache{cache, func() error { return afterSet(key, cancel) }}
			cause := panicOf(func() { must(sweep.GetOrLoad(ctx, eventful, key, fullTTL, loadName)) })
			expect(t, cause != nil, name == "it panics")
			expect(t, cached(key), "nothing")
			read(sweep, key)
			expect(t, cached(key), "Ada for long")
		})
	}
}

func TestARequestThatIsCancelledAfterItsFillStillConfirms(t *testing.T) {
	sweep, key := newClient(t, binsweep.Settings{}), newKey()
	ctx, cancel := context.WithCancel(background)
	must(sweep.GetOrLoad(ctx, eventfulCache{cache, func() error { cancel(); return nil }}, key, fullTTL, loadName))
	expect(t, cached(key), "Ada for long")
	expect(t, isClaimed(key), false)
}

func TestABadSettingIsNamed(t *testing.T) {
	for name, settings := range map[string]binsweep.Settings{
		"Store":           {Store: "memcached://binsweep:11311"},
		"Password":        {Username: "app"},
		"Timeout":         {Timeout: 250},
		"ClaimTTL":        {ClaimTTL: time.Hour},
		"UnclaimedTTL":    {UnclaimedTTL: 5},
		"MarkTTL":         {MarkTTL: 1500 * time.Millisecond},
		"MaxPrimaryReads": {MaxPrimaryReads: -1},
	} {
		_, err := binsweep.New(settings)
		expectText(t, err, name)
	}
	must(binsweep.New(binsweep.Settings{}))
}
