package inkanstore_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

type Cart struct{ Items []string }

func ExampleOf() {
	db, stop := testdb.MockApp()
	defer stop()
	ctx := context.Background()

	store := inkanstore.From(db)
	carts := inkanstore.Of[Cart](store.Namespace("carts"))

	if err := carts.Set(ctx, "alice", Cart{Items: []string{"tea"}}, time.Hour); err != nil {
		panic(err)
	}
	cart, found, err := carts.Get(ctx, "alice")
	fmt.Println(cart.Items, found, err)
	// Output: [tea] true <nil>
}

func ExampleTyped_Update() {
	db, stop := testdb.MockApp()
	defer stop()
	ctx, carts := context.Background(), inkanstore.Of[Cart](inkanstore.From(db).Namespace("carts"))
	_ = carts.Set(ctx, "alice", Cart{Items: []string{"tea", "jam"}}, time.Minute)

	cart, err := carts.Update(ctx, "alice", time.Hour, func(cart *inkanstore.Edit[Cart]) error {
		cart.Value.Items = slices.DeleteFunc(cart.Value.Items, func(item string) bool { return item == "tea" })
		if len(cart.Value.Items) == 0 {
			cart.Delete()
		} else {
			cart.SetTTL(time.Hour) // an hour from the last change
		}
		return nil
	})

	fmt.Println(cart.Items, err)
	// Output: [jam] <nil>
}

func ExampleTyped_WithTx() {
	db, stop := testdb.MockApp()
	defer stop()
	ctx, carts := context.Background(), inkanstore.Of[Cart](inkanstore.From(db).Namespace("carts"))
	_ = carts.Set(ctx, "alice", Cart{Items: []string{"tea"}}, time.Hour)

	err := db.Transaction(func(tx *gorm.DB) error {
		cart, found, err := carts.WithTx(tx).Take(ctx, "alice") // it is back if this rolls back
		fmt.Println(cart.Items, found)
		return err
	})

	fmt.Println(err)
	// Output:
	// [tea] true
	// <nil>
}

func ExampleStore_Keys() {
	db, stop := testdb.MockApp()
	defer stop()
	ctx, carts := context.Background(), inkanstore.Of[Cart](inkanstore.From(db).Namespace("carts"))
	_ = carts.SetMany(ctx, map[string]Cart{"bob": {}, "alice": {}}, time.Hour)

	for user, err := range carts.Keys(ctx) {
		if err != nil {
			panic(err)
		}
		fmt.Println(user)
	}
	// Output:
	// alice
	// bob
}

func ExampleStore_IncrementIf() {
	db, stop := testdb.MockApp()
	defer stop()
	ctx, store := context.Background(), inkanstore.From(db)

	credits := inkanstore.Of[int64](store.Namespace("credits"))
	if err := credits.Set(ctx, "alice", 100, 0); err != nil {
		panic(err)
	}
	for range 2 {
		spend, err := credits.IncrementIf(ctx, "alice", -70, 0, inkanstore.Exists(), inkanstore.AtLeast(0))
		fmt.Println(spend.OK, spend.Count, err)
	}
	// Output:
	// true 30 <nil>
	// false 30 <nil>
}

// A balance that lives in the app's own table, with a copy that is counted down.
func ExampleExists() {
	db, stop := testdb.MockApp()
	defer stop()
	ctx, store := context.Background(), inkanstore.From(db)
	readBalance := func(context.Context) (int64, error) { return 100, nil }

	balances := inkanstore.Of[int64](store.Namespace("balances"))
	balance, err := balances.Remember(ctx, "42", 10*time.Minute, readBalance)
	fmt.Println(balance, err)

	spend, err := balances.IncrementIf(ctx, "42", -30, 0, inkanstore.Exists())
	fmt.Println(spend.Count, err)
	// Output:
	// 100 <nil>
	// 70 <nil>
}

// A namespace does the work of a Redis hash.
func ExampleTyped_All() {
	db, stop := testdb.MockApp()
	defer stop()
	ctx, store := context.Background(), inkanstore.From(db)

	votes := inkanstore.Of[int64](store.Namespace("poll:7"))
	fmt.Println(votes.Increment(ctx, "tea", 1, 0)) // HINCRBY poll:7 tea 1
	fmt.Println(votes.All(ctx))                    // HGETALL poll:7
	// Output:
	// 1 <nil>
	// map[tea:1] <nil>
}
