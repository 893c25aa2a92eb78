package cache_test

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/cache"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

type User struct {
	ID   int
	Name string
}

// app has two users, and a cache for them.
func app() (db *gorm.DB, users *cache.Cache[User], stop func()) {
	db, stop = testdb.MockApp()
	check(db.AutoMigrate(&User{}))
	check(db.Create([]User{{7, "alice"}, {8, "bob"}}).Error)
	store := inkanstore.From(db)

	users, err := cache.New[User](store, "users", time.Hour, cache.WithLocal(64<<20))

	check(err)
	return db, users, stop
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	db, users, stop := app()
	defer stop()

	for range 2 {
		user, err := users.Get(ctx, "7", func(ctx context.Context) (User, error) {
			return gorm.G[User](db).Where("id = ?", 7).First(ctx)
		})

		fmt.Println(user.Name, err)

		err = db.Transaction(func(tx *gorm.DB) error {
			if err := tx.Model(&user).Update("name", "alicia").Error; err != nil {
				return err
			}
			return users.WithTx(tx).Invalidate(ctx, "7")
		})

		check(err)
	}
	// Output:
	// alice <nil>
	// alicia <nil>
}

func ExampleCache_GetMany() {
	db, users, stop := app()
	defer stop()

	found, err := users.GetMany(ctx, []string{"7", "8", "9"}, func(ctx context.Context, missing []string) (map[string]User, error) {
		rows, err := gorm.G[User](db).Where("id IN ?", missing).Find(ctx)
		byKey := map[string]User{}
		for _, user := range rows {
			byKey[strconv.Itoa(user.ID)] = user
		}
		return byKey, err
	})

	fmt.Println(found, err)
	// Output: map[7:{7 alice} 8:{8 bob}] <nil>
}
