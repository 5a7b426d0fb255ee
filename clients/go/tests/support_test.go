// These tests cover what the conformance suite does not. tests/clients starts their servers.
package tests

import (
	"bufio"
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"binsweep.invalid/binsweep"
	"binsweep.invalid/binsweep/goredis"
	_ "github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
)

// The TTLs are so long, and so far apart, that a busy machine does not confuse them.
const shortTTL, fullTTL = 10 * time.Minute, 10 * time.Hour

var (
	background = context.Background()
	// bare has no hook.
	bare  = redis.NewClient(redisOptions())
	cache = goredis.Cache(bare)
	// User 1 is called "new" on the primary, and "Ada" on the replica.
	users = binsweep.Reader{Primary: openMySQL("PRIMARY"), Replica: openMySQL("REPLICA")}
)

func redisOptions() *redis.Options {
	return must(redis.ParseURL(os.Getenv("CACHE")))
}

func openMySQL(variable string) *sql.DB {
	return must(sql.Open("mysql", "root@tcp(127.0.0.1:"+os.Getenv(variable)+")/shop"))
}

func newClient(t *testing.T, settings binsweep.Settings) *binsweep.Client {
	settings.Store = cmp.Or(settings.Store, os.Getenv("STORE"))
	settings.Username, settings.Password = "app", cmp.Or(settings.Password, "pw")
	settings.Timeout, settings.UnclaimedTTL, settings.MarkTTL = time.Minute, shortTTL, shortTTL
	settings.ClaimTTL = cmp.Or(settings.ClaimTTL, 5*time.Minute)
	client := must(binsweep.New(settings))
	t.Cleanup(client.Close)
	return client
}

var keyCount int

// newKey returns a key that is neither cached, claimed nor marked.
func newKey() string {
	keyCount++
	return fmt.Sprint("user:go-", keyCount)
}

func loadName(ctx context.Context) (name []byte, err error) {
	err = users.QueryRowContext(ctx, "SELECT name FROM users WHERE id = 1").Scan(&name)
	return name, err
}

func nameOf(ctx context.Context) string {
	return string(must(loadName(ctx)))
}

// askStore sends one request on a connection of its own.
func askStore(request string) string {
	socket := must(net.Dial("tcp", os.Getenv("STORE")))
	defer socket.Close()
	must(fmt.Fprintf(socket, "set login 0 -1 6\r\napp pw\r\n%s\r\n", request))
	input := bufio.NewReader(socket)
	must(input.ReadString('\n'))
	return strings.TrimSpace(must(input.ReadString('\n')))
}

func isClaimed(key string) bool { return askStore("mg binsweep:claim:"+key) == "HD" }
func voidClaim(key string)      { askStore("md binsweep:claim:" + key) }
func takeClaim(key string)      { askStore("ms binsweep:claim:" + key + " 1 ME T300\r\n1") }
func mark(key string)           { askStore("ms mark:" + key + " 1 T300\r\n1") }

// cached describes what Redis has under a key.
func cached(key string) string {
	switch value, ttl := bare.Get(background, key).Val(), must(bare.PTTL(background, key).Result()); {
	case ttl == -2:
		return "nothing"
	case ttl == -1:
		return value + " for ever"
	case ttl <= shortTTL:
		return value + " briefly"
	default:
		return value + " for long"
	}
}

// captureLog returns what is logged until the end of the test.
func captureLog(t *testing.T) *strings.Builder {
	var logged strings.Builder
	log.SetOutput(&logged)
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	return &logged
}

// panicOf returns what a function panics with.
func panicOf(function func()) (cause any) {
	defer func() { cause = recover() }()
	function()
	return nil
}

func expect[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, and not %v", got, want)
	}
}

func expectText(t *testing.T, got any, part string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), part) {
		t.Errorf("no %q in %q", part, got)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
