package main

import (
	"fmt"

	"github.com/zeromicro/go-zero/core/stores/sqlc"
	"github.com/zeromicro/go-zero/core/stores/sqlx"
)

// A model stands for one that goctl generates, since goctl takes minutes to build. It calls CachedConn
// in the same way, and its keys are spelt like those of models from goctl 1.10.2.
type model[Row any] struct {
	conn   sqlc.CachedConn
	table  string
	prefix string
	idOf   func(Row) any
}

// find reads a row by its primary key, as a generated FindOne does.
func (m model[Row]) find(id any) (Row, error) {
	var row Row
	err := m.conn.QueryRow(&row, m.rowKey(id), func(database sqlx.SqlConn, into any) error {
		return m.load(database, into, id)
	})
	return row, err
}

// findBy reads a row by a unique index, as a generated FindOneBy does. The index's key holds the
// primary key, and go-zero caches the row under that.
func (m model[Row]) findBy(keyFormat, condition string, values ...any) (Row, error) {
	var row Row
	loadByIndex := func(database sqlx.SqlConn, into any) (any, error) {
		err := database.QueryRow(into, "SELECT * FROM "+m.table+" WHERE "+condition, values...)
		return m.idOf(row), err
	}
	err := m.conn.QueryRowIndex(&row, m.prefix+fmt.Sprintf(keyFormat, values...), m.rowKey, loadByIndex, m.load)
	return row, err
}

func (m model[Row]) rowKey(id any) string {
	return fmt.Sprintf("%sid:%v", m.prefix, id)
}

func (m model[Row]) load(database sqlx.SqlConn, into, id any) error {
	return database.QueryRow(into, "SELECT * FROM "+m.table+" WHERE id = ?", id)
}
