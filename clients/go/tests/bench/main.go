// The bench times one read of a product through go-redis, with and without the hook.
//
// Usage: bench PRIMARY_PORT REPLICA_PORT CACHE_URL STORE cost
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"binsweep.invalid/binsweep"
	"binsweep.invalid/binsweep/goredis"
	_ "github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
)

const key, turns = "product:7", 5000

type database interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func main() {
	if len(os.Args) != 6 || os.Args[5] != "cost" {
		log.Fatal("usage: bench PRIMARY_PORT REPLICA_PORT CACHE_URL STORE cost")
	}
	ctx := context.Background()
	databases := binsweep.Reader{Primary: openMySQL(os.Args[1]), Replica: openMySQL(os.Args[2])}
	bare, hooked := openRedis(os.Args[3]), openRedis(os.Args[3])
	sweep, err := binsweep.New(binsweep.Settings{Store: os.Args[4]})
	check(err)
	check(goredis.Protect(hooked, sweep, "product:*"))

	reads := [2]func(){
		func() { readPrice(ctx, bare, databases.Replica) },
		func() {
			ctx, end := binsweep.Scope(ctx)
			defer end()
			readPrice(ctx, hooked, databases)
		},
	}
	for _, outcome := range []string{"miss", "hit"} {
		var times [2][]time.Duration
		for turn := range turns {
			for _, side := range []int{turn % 2, 1 - turn%2} {
				if outcome == "miss" {
					check(bare.Del(ctx, key).Err())
				}
				began := time.Now()
				reads[side]()
				times[side] = append(times[side], time.Since(began))
			}
		}
		plain, wrapped := medianMicroseconds(times[0]), medianMicroseconds(times[1])
		fmt.Printf("a %s: %.0f µs bare, %.0f µs wrapped, %.2f times\n", outcome, plain, wrapped, wrapped/plain)
	}
}

func readPrice(ctx context.Context, cache *redis.Client, database database) {
	price, err := cache.Get(ctx, key).Int()
	if errors.Is(err, redis.Nil) {
		check(database.QueryRowContext(ctx, "SELECT price FROM products WHERE id = ?", 7).Scan(&price))
		err = cache.Set(ctx, key, price, time.Hour).Err()
	}
	check(err)
}

func medianMicroseconds(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1e6
}

func openMySQL(port string) *sql.DB {
	// A prepared statement would add round trips to both sides, and so flatter the ratio.
	database, err := sql.Open("mysql", "root@tcp(127.0.0.1:"+port+")/shop?interpolateParams=true")
	check(err)
	return database
}

func openRedis(url string) *redis.Client {
	options, err := redis.ParseURL(url)
	check(err)
	return redis.NewClient(options)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
