// A go-zero application. The top of tests/clients/recipes.rs says how it is driven.
package main

import (
	"bufio"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/zeromicro/go-zero/core/logx"
	"github.com/zeromicro/go-zero/core/stores/cache"
	"github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/stores/sqlc"
	"github.com/zeromicro/go-zero/core/stores/sqlx"
)

var setup = []string{
	`CREATE TABLE users (
		id BIGINT PRIMARY KEY,
		email VARCHAR(100) NOT NULL UNIQUE,
		nick_name VARCHAR(50) UNIQUE,
		api_token BINARY(4) NOT NULL UNIQUE,
		name VARCHAR(50) NOT NULL)`,
	`CREATE TABLE room_bookings (
		id BIGINT PRIMARY KEY,
		room_id INT NOT NULL,
		booked_on DATE NOT NULL,
		UNIQUE (room_id, booked_on))`,
	`INSERT INTO users VALUES
		(1, 'Ada@example.com', 'ada', x'00ff4120', 'Ada'),
		(2, 'bob@example.com', NULL, x'41420000', 'Bob')`,
	`INSERT INTO room_bookings VALUES (1, 12, '2026-03-01')`,
}

// The fields have the types that goctl gives these columns.
type user struct {
	ID       int64          `db:"id"`
	Email    string         `db:"email"`
	NickName sql.NullString `db:"nick_name"`
	APIToken string         `db:"api_token" json:"-"`
	Name     string         `db:"name"`
}

type booking struct {
	ID       int64     `db:"id"`
	RoomID   int64     `db:"room_id"`
	BookedOn time.Time `db:"booked_on"`
}

func main() {
	logx.Disable()
	database := sqlx.NewMysql("root@tcp(127.0.0.1:" + os.Getenv("MYSQL_PORT") + ")/app?parseTime=true")
	node := redis.RedisConf{Host: "127.0.0.1:" + os.Getenv("REDIS_PORT"), Type: redis.NodeType}
	// By default "not found" lasts a minute, and its expiry could pass for a delete.
	conn := sqlc.NewConn(database, cache.CacheConf{{RedisConf: node, Weight: 100}}, cache.WithNotFoundExpiry(time.Hour))
	for _, statement := range setup {
		if _, err := conn.ExecNoCache(statement); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if err := json.NewEncoder(os.Stdout).Encode(serve(conn)); err != nil {
			log.Fatal(err)
		}
	}
}

func serve(conn sqlc.CachedConn) map[string]any {
	// `goctl model mysql ddl` leaves the schema's name out, and `datasource` puts it in.
	users := model[user]{conn, "users", "cache:users:", func(row user) any { return row.ID }}
	bookings := model[booking]{conn, "room_bookings", "cache:app:roomBookings:", func(row booking) any { return row.ID }}

	served := map[string]any{}
	show := func(label string, row any, err error) {
		if errors.Is(err, sqlc.ErrNotFound) {
			row = "not found"
		} else if err != nil {
			log.Fatal(err)
		}
		served[label] = row
	}
	for id := 1; id <= 3; id++ {
		row, err := users.find(id)
		show(fmt.Sprint("user ", id), row, err)
	}
	for _, email := range []string{"Ada@example.com", "ada@example.org"} {
		row, err := users.findBy("email:%v", "email = ?", email)
		show("user with email "+email, row, err)
	}
	for _, name := range []string{"ada", "bob"} {
		row, err := users.findBy("nickName:%v", "nick_name = ?", sql.NullString{String: name, Valid: true})
		show("user with nickname "+name, row, err)
	}
	for _, token := range []string{"\x00\xffA ", "\xfe\n\x00\x00"} {
		row, err := users.findBy("apiToken:%v", "api_token = ?", token)
		show(fmt.Sprintf("user with token %x", token), row, err)
	}
	for day := 1; day <= 2; day++ {
		date := time.Date(2026, time.March, day, 0, 0, 0, 0, time.UTC)
		row, err := bookings.findBy("roomId:bookedOn:%v:%v", "room_id = ? AND booked_on = ?", 12, date)
		show("booking on "+date.Format(time.DateOnly), row, err)
	}
	return served
}
