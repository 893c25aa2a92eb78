package fiberstorage_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/sessions/fiberstorage"
)

// An app passes the Storage to Fiber, as session.Config{Storage: storage}. These
// are the calls that Fiber then makes when a request races a logout.
func ExampleNew() {
	db, stop := testdb.MockApp()
	defer stop()
	storage := fiberstorage.New(inkanstore.From(db))

	fmt.Println(errors.Join(
		storage.Set("session:abc", session(), time.Hour), // the login
		storage.Delete("session:abc"),                    // the logout
		storage.Set("session:abc", session(), time.Hour), // the request in flight
	))
	fmt.Println(storage.Get("session:abc"))
	// Output:
	// <nil>
	// [] <nil>
}
