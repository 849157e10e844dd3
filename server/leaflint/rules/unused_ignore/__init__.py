from leaflint.rules.finding import Lack

LACKS = Lack.REST_OF_LINE
