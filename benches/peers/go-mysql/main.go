// A tuned invalidator on go-mysql, for the benchmark to compare with.
//
// Usage: invalidator MYSQL_PORT REDIS_PORT BINLOG_FILE OFFSET
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/redis/go-redis/v9"
)

const (
	keysPerCommand  = 512
	keysPerPipeline = 16 * keysPerCommand
)

// owedKeys carries the keys of each event from the goroutine that decodes to the one that deletes.
type owedKeys chan []string

// HandleEvent runs on the goroutine that reads the binlog, which saves a handover for each event.
func (owed owedKeys) HandleEvent(event *replication.BinlogEvent) error {
	update, ok := event.Event.(*replication.RowsEvent)
	if !ok || len(update.Rows) == 0 {
		return nil
	}
	keys := make([]string, 0, len(update.Rows)/2)
	// Each row comes twice: before the update, and after it.
	for after := 1; after < len(update.Rows); after += 2 {
		keys = append(keys, "row:"+strconv.Itoa(int(update.Rows[after][0].(int32))))
	}
	owed <- keys
	return nil
}

// unlink sends, as one pipeline, whatever has gathered while the last one was on its way.
func (owed owedKeys) unlink(ctx context.Context, cache *redis.Client) {
	pipeline := cache.Pipeline()
	for keys := range owed {
		for len(keys) < keysPerPipeline && len(owed) > 0 {
			keys = append(keys, <-owed...)
		}
		for chunk := range slices.Chunk(keys, keysPerCommand) {
			pipeline.Unlink(ctx, chunk...)
		}
		must(pipeline.Exec(ctx))
	}
}

// decodeWanted decodes the rows of the table's updates, and leaves other events without rows.
func decodeWanted(event *replication.RowsEvent, data []byte) error {
	start, err := event.DecodeHeader(data)
	if err != nil {
		return err
	}
	isOurs := string(event.Table.Schema) == "shop" && string(event.Table.Table) == "t"
	if !isOurs || event.Type() != replication.EnumRowsEventTypeUpdate {
		return nil
	}
	return event.DecodeData(start, data)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	mysqlPort, redisPort, file, offset := os.Args[1], os.Args[2], os.Args[3], os.Args[4]
	// Decoding makes much garbage and keeps little, so by default the collector would run all the time.
	debug.SetGCPercent(1600)

	ctx := context.Background()
	cache := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + redisPort})
	must(cache.Ping(ctx).Result())
	owed := make(owedKeys, keysPerPipeline)
	go owed.unlink(ctx, cache)

	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID:                1004,
		Host:                    "127.0.0.1",
		Port:                    uint16(must(strconv.ParseUint(mysqlPort, 10, 16))),
		User:                    "root",
		DisableRetrySync:        true,
		Logger:                  slog.New(slog.DiscardHandler),
		RowsEventDecodeFunc:     decodeWanted,
		SynchronousEventHandler: owed,
	})
	start := mysql.Position{Name: file, Pos: uint32(must(strconv.ParseUint(offset, 10, 32)))}
	stream := must(syncer.StartSync(start))
	fmt.Println("ready")
	// The events go to the handler, so this returns only when the stream fails.
	must(stream.GetEvent(ctx))
}
