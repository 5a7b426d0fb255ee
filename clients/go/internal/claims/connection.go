package claims

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"
)

// The replies to this many requests fit in a socket's buffer, so the store never waits for the
// client to read while the client waits for it.
const requestsPerTrip = 768

// A connection to the store, which one goroutine uses at a time.
type connection struct {
	socket  net.Conn
	input   *bufio.Reader
	timeout time.Duration
}

// connect logs in, and makes sure that the other end voids claims.
func connect(settings Settings) (*connection, error) {
	socket, err := net.DialTimeout("tcp", settings.Store, settings.Timeout)
	if err != nil {
		return nil, err
	}
	c := &connection{socket, bufio.NewReader(socket), settings.Timeout}
	if err := c.greet(settings); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *connection) greet(settings Settings) error {
	if settings.Username != "" {
		login := settings.Username + " " + settings.Password
		replies, err := c.exchange(fmt.Sprintf("set login 0 -1 %d\r\n%s", len(login), login))
		if err != nil {
			return err
		}
		if replies[0] != "STORED" {
			return errors.New("it refuses the login: check Username and Password")
		}
	}
	replies, err := c.exchange("mg binsweep:protocol")
	switch {
	case err != nil:
		return err
	case strings.HasPrefix(replies[0], "CLIENT_ERROR"):
		return errors.New("it wants a login: set Username and Password")
	case replies[0] != "HD":
		return errors.New("it has no claims: point at binsweep's store, or upgrade binsweep")
	}
	return nil
}

// exchange returns one line for each request.
func (c *connection) exchange(requests ...string) ([]string, error) {
	replies := make([]string, 0, len(requests))
	for trip := range slices.Chunk(requests, requestsPerTrip) {
		if err := c.socket.SetDeadline(time.Now().Add(c.timeout)); err != nil {
			return nil, err
		}
		if _, err := io.WriteString(c.socket, strings.Join(trip, "\r\n")+"\r\n"); err != nil {
			return nil, err
		}
		for range trip {
			line, err := c.input.ReadSlice('\n')
			if err != nil {
				return nil, err
			}
			replies = append(replies, strings.TrimSuffix(string(line), "\r\n"))
		}
	}
	return replies, nil
}

func (c *connection) close() {
	_ = c.socket.Close()
}
