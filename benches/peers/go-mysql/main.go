// A tuned invalidator on go-mysql, for the benchmark to compare with.
//
// Usage: invalidator MYSQL_PORT REDIS_PORT BINLOG_FILE OFFSET TABLE
//
// The keys of the table t are in one Redis, and those of the table orders are in a cluster.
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
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/redis/go-redis/v9"
)

const (
	keysPerCommand  = 512
	keysPerPipeline = 16 * keysPerCommand
)

// invalidator follows one table.
type invalidator struct {
	table      string
	appendKeys func(keys []string, row []any) []string
	// owed carries the keys of each event from the goroutine that decodes to the one that deletes.
	owed chan []string
}

func appendRowKey(keys []string, row []any) []string {
	return append(keys, "row:"+strconv.Itoa(int(row[0].(int32))))
}

func appendOrderKeys(keys []string, row []any) []string {
	id := strconv.Itoa(int(row[0].(int32)))
	// The library gives a document as text, and searching that is much cheaper than parsing it.
	_, tracking, _ := strings.Cut(row[4].(string), `"tracking":`)
	tracking, _, _ = strings.Cut(strings.TrimLeft(tracking, ` "`), `"`)
	return append(keys,
		"order:"+id,
		"order:number:"+row[1].(string),
		"customer:"+strconv.FormatInt(row[2].(int64), 10)+":order:"+id,
		"order:email:"+strings.ToLower(row[3].(string)),
		"parcel:"+tracking,
	)
}

// HandleEvent runs on the goroutine that reads the binlog, which saves a handover for each event.
func (it *invalidator) HandleEvent(event *replication.BinlogEvent) error {
	update, ok := event.Event.(*replication.RowsEvent)
	if !ok || len(update.Rows) == 0 {
		return nil
	}
	keys := make([]string, 0, len(update.Rows)/2)
	// Each row comes twice: before the update, and after it.
	for after := 1; after < len(update.Rows); after += 2 {
		keys = it.appendKeys(keys, update.Rows[after])
	}
	it.owed <- keys
	return nil
}

// startDeleting sends, as one pipeline, whatever has gathered while the last one was on its way.
func (it *invalidator) startDeleting(ctx context.Context, cache redis.Cmdable, perCommand int) {
	must(cache.Ping(ctx).Result())
	go func() {
		pipeline := cache.Pipeline()
		for keys := range it.owed {
			for len(keys) < keysPerPipeline && len(it.owed) > 0 {
				keys = append(keys, <-it.owed...)
			}
			for chunk := range slices.Chunk(keys, perCommand) {
				pipeline.Unlink(ctx, chunk...)
			}
			must(pipeline.Exec(ctx))
		}
	}()
}

// decodeWanted decodes the rows of the table's updates, and leaves other events without rows.
func (it *invalidator) decodeWanted(event *replication.RowsEvent, data []byte) error {
	start, err := event.DecodeHeader(data)
	if err != nil {
		return err
	}
	isOurs := string(event.Table.Schema) == "shop" && string(event.Table.Table) == it.table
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
	it := &invalidator{table: os.Args[5], owed: make(chan []string, keysPerPipeline)}
	address := "127.0.0.1:" + redisPort
	if it.table == "orders" {
		it.appendKeys = appendOrderKeys
		// A cluster refuses a command whose keys are in several slots.
		it.startDeleting(ctx, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{address}}), 1)
	} else {
		it.appendKeys = appendRowKey
		it.startDeleting(ctx, redis.NewClient(&redis.Options{Addr: address}), keysPerCommand)
	}

	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID:                1004,
		Host:                    "127.0.0.1",
		Port:                    uint16(must(strconv.ParseUint(mysqlPort, 10, 16))),
		User:                    "root",
		DisableRetrySync:        true,
		Logger:                  slog.New(slog.DiscardHandler),
		RowsEventDecodeFunc:     it.decodeWanted,
		SynchronousEventHandler: it,
	})
	start := mysql.Position{Name: file, Pos: uint32(must(strconv.ParseUint(offset, 10, 32)))}
	stream := must(syncer.StartSync(start))
	fmt.Println("ready")
	// The events go to the handler, so this returns only when the stream fails.
	must(stream.GetEvent(ctx))
}
