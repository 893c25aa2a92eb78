package jobs

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/robfig/cron/v3"
)

var (
	cronParser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)
	// fieldSizes is how many values each field has, from the day of the week back to the second.
	fieldSizes = []int{7, 12, 31, 24, 60, 60}
	weekdays   = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
	// untilSunday has the first day and the step of a range such as "5-7" or "mon-sun/2".
	untilSunday = regexp.MustCompile(`^([0-6]|mon|tue|wed|thu|fri|sat)-(?:7|sun)(?:/([1-7]))?$`)
)

// parseCron is the parser's Parse, but it lets Sunday end the week. It also refuses a step
// that is longer than its field: "*/90" reads as every 90 minutes, and would tick every 60.
func parseCron(expression string) (cron.Schedule, error) {
	fields := strings.Fields(strings.ToLower(expression))
	for back, size := range fieldSizes[:min(len(fields), len(fieldSizes))] {
		field := &fields[len(fields)-1-back]
		parts := strings.Split(*field, ",")
		for i, part := range parts {
			_, text, _ := strings.Cut(part, "/")
			if step, _ := strconv.Atoi(text); step > size { // the parser refuses what is no number
				return nil, fmt.Errorf("the step of %q is more than the field's %d values; use @every for such a period", part, size)
			}
			if back == 0 {
				parts[i] = sundayFirst(part)
			}
		}
		*field = strings.Join(parts, ",")
	}
	return cronParser.Parse(strings.Join(fields, " "))
}

// sundayFirst rewrites days of the week for the parser, whose Sunday is only 0.
func sundayFirst(days string) string {
	match := untilSunday.FindStringSubmatch(days)
	if days == "7" {
		return "0"
	} else if match == nil {
		return days
	}
	first, err := strconv.Atoi(match[1])
	if err != nil {
		first = slices.Index(weekdays, match[1])
	}
	step, _ := strconv.Atoi(match[2]) // 0 if there is none
	var list []string
	for day := first; day <= 7; day += max(step, 1) {
		list = append(list, strconv.Itoa(day%7))
	}
	return strings.Join(list, ",")
}
